// Workers without a model: tokens come from a function, and the KV pool is modelled slot by slot.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/executor.h"

namespace baton::test {

/// A sequence at the moment when its next token is chosen.
struct ScriptedSequence {
  std::span<const Token> tokens;  // the prompt, then the output so far
  int prompt_length = 0;
  int choice = 0;
  const SamplingParams& sampling;

  std::span<const Token> prompt() const { return tokens.first(prompt_length); }
  std::span<const Token> output() const { return tokens.subspan(prompt_length); }
};

/// Gives the next token, or nothing to make the run `stuck`. Called from the thread that collects.
using Script = std::function<std::optional<Token>(const ScriptedSequence&)>;

/// Says `reply` after any prompt, and then repeats its last token.
Script say(std::vector<Token> reply);
/// Draws from [0, vocabulary) as a function of the seed, the choice and every token so far.
Script babble(int vocabulary);

struct ScriptedPool {
  int blocks = 1024;
  int block_size = 16;  // must equal CacheConfig::block_size
  int prefill_chunk = 64;
  PoolDescription description;
  int swap_blocks = 0;
  int vocabulary = 0;  // the logits in a row
};

/// Runs each step when it is collected. A step that breaks the contract of comm/step.h, or reads a slot that
/// does not hold the right token after the right prefix, ends in a WorkerFailure that says so.
/// Logprobs are negative, and a function of the token and its prefix. Alternatives are the token itself,
/// then the lowest other ids. Logits are a function of the prefix, and of given ones it takes the greatest.
/// Any thread may call what Executor does not declare.
class ScriptedExecutor final : public Executor {
 public:
  explicit ScriptedExecutor(Script script, ScriptedPool pool = {});

  const WorkerInfo& info() const override { return info_; }
  void submit(const StepRequest& step) override;
  void submit_masks(const StepMasks& masks) override;
  std::variant<ModelRunnerOutput, WorkerFailure> collect() override;
  bool await_output(std::chrono::steady_clock::time_point deadline) override;
  void wake() override;
  void on_transfer_report(const std::function<void(TransferReport)>& listener) override;
  std::optional<WorkerFailure> failure() const override;

  /// Lets only this many more steps run; collect then waits. Call resume or fail before ending an engine.
  void pause_after(int steps);
  void resume();
  /// As if a worker had died.
  void fail(std::string message);

  /// As if a rank had reported. Transfer orders are left to the test.
  void report(TransferReport report);
  /// A block's KV, one number for each position. Only while no step is running.
  std::span<uint64_t> slots(BlockId block);

  /// Every step submitted so far.
  std::vector<StepRequest> steps() const;
  /// Sequences admitted and not released, by the steps that have run.
  int sequences_held() const;
  /// These return false if it has not happened within a minute.
  bool wait_until_submitted(size_t steps) const;
  bool wait_until_all_released() const;

 private:
  struct Held {
    Admission sequence;
    std::vector<uint64_t> prefixes;  // [i] stands for tokens [0, i]
    std::vector<BlockId> blocks;
    bool stuck = false;

    void append(Token token);
    void truncate(size_t length);
  };

  ModelRunnerOutput execute(const StepRequest& step);
  void update_records(const StepRequest& step);
  Held& held(SequenceId id);
  void start(const Run& run);
  RunOutput finish(const Run& run);
  uint64_t& slot(const Held& sequence, int position);
  void read(const Held& sequence, int positions);

  const Script script_;
  const int block_size_, vocabulary_;
  const WorkerInfo info_;

  // Only the thread that collects uses these two.
  std::map<SequenceId, Held> held_;
  std::vector<uint64_t> slots_;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::deque<StepRequest> submitted_;
  size_t collected_ = 0;
  std::optional<size_t> pause_at_;
  bool woken_ = false;
  std::function<void(TransferReport)> listener_;
  int sequences_held_ = 0;
  std::optional<WorkerFailure> failure_;
};

}  // namespace baton::test

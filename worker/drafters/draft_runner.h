// Runs the workers' drafter, a draft model or an MTP head, beside the served model.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "worker/decode_graphs.h"
#include "worker/drafters/draft_ledger.h"
#include "worker/loader/model_loader.h"
#include "worker/model_runner_base.h"
#include "worker/sampler.h"

namespace baton {

class MtpHead;

/// Its KV lies in further layers of the served model's blocks, and is computed only when a run asks for
/// guesses. A prefill instance computes it with the prompt, so that it travels with the rest.
class DraftRunner {
 public:
  /// What a step's runs become.
  struct Drafted {
    std::vector<Run> runs;  // with drafts in place of guesses
    std::vector<int> lags;  // for each: RunOutput::drafter_lag
    int64_t micros = 0;
  };
  using Progress = std::function<void()>;

  /// Loads it. `setup`, the device and the collectives must outlive it. Throws InputError.
  DraftRunner(const RunnerSetup& setup, const ModelForCausalLM& served, const LoadTarget& target);

  /// To follow the served model's in the pool.
  const std::vector<KvLayer>& cache_layers() const { return shapes_; }
  const std::vector<std::vector<Range>>& cache_heads() const { return heads_; }
  /// `cache` is its layers of the pool. Returns the bytes of its weights and working memory.
  size_t plan(std::span<const KvLayer> cache);
  /// Reserve and free that working memory.
  void commit() { arena_.commit(); }
  void release();
  /// The served model has been exchanged. It may be null.
  void attach(const ModelForCausalLM* served);

  /// Whether the step needs every token of the one before it.
  bool needs_tokens(const StepRequest& step) const;
  /// For every step, after its copies and before the served model's pass.
  Drafted draft(const StepRequest& step, std::span<WorkerSequence* const> sequences,
                const Progress& progress);
  /// After that pass, which had `runs` and gave `hidden`. It takes the batch's hidden rows if they are its
  /// own.
  void follow(std::span<const Run> runs, std::span<WorkerSequence* const> sequences, Batch& batch,
              const Tensor& hidden, const Progress& progress);

 private:
  /// One sequence's share of a pass.
  struct Task {
    int index = 0;  // among the step's runs
    Run run;
    WorkerSequence sequence;  // a copy, which gains the guesses
  };
  /// The positions that a sequence would like computed.
  struct Wish {
    int index = 0, end = 0;
    bool sample = false;
  };

  std::vector<Task> lay_out(std::vector<Wish>& wishes, std::span<WorkerSequence* const> sequences, int rows);
  void run_pass(std::span<Task> tasks, const Progress& progress);
  void guess(std::span<Run> runs, std::span<WorkerSequence* const> sequences, const Progress& progress);
  bool within_reach(const WorkerSequence& sequence, int guesses) const;
  void keep_states(const Tensor& states, const WorkerSequence& sequence, int position);

  const Config& config_;
  Device& device_;
  Collectives& ranks_;
  const std::unique_ptr<ModelForCausalLM> model_;
  MtpHead* const head_;  // the same object, or null
  const int shift_;      // see BatchBuilder
  const bool eager_;
  std::vector<KvLayer> shapes_;
  std::vector<std::vector<Range>> heads_;
  std::span<const KvLayer> cache_;
  DraftLedger ledger_;
  BatchBuilder batches_;
  ActivationArena arena_;
  DecodeGraphs graphs_;
  Sampler sampler_;
};

}  // namespace baton

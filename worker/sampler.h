// From a step's hidden states to its output: logits a few rows at a time, then tokens and logprobs.
#pragma once

#include <span>
#include <vector>

#include "worker/batch.h"
#include "worker/logit_edits.h"
#include "worker/model.h"

namespace baton {

/// The ranks join their columns of the logits, take turns at the rows, and exchange the results. So a draw
/// never depends on the number of ranks, and every rank learns every token.
class Sampler {
 public:
  /// Rows whose logits exist at once. It bounds their memory, and is enough to be limited by arithmetic.
  static int rows_at_once(const DeviceConfig& config) { return config.device == "cuda" ? 256 : 36; }

  /// What sampling takes on a CPU. Any thread may come to sample, and then keeps up to four values a token.
  static size_t host_bytes(int vocab_size, int threads) { return size_t{16} * vocab_size * threads; }

  Sampler(const Config& config, int vocabulary);

  /// The most alternatives that a row can list.
  static int max_alternatives(const ModelConfig& config, int vocabulary);

  /// What one step gives it to work on. Runs, sequences and outputs go together by index.
  struct Work {
    std::span<const Run> runs;
    std::span<WorkerSequence* const> sequences;
    std::span<const HeadRow> rows;
    const StepMasks& masks;
    std::span<RunOutput> outputs;
  };

  /// Queues all of the device's work. Each sequence that samples, and has no drafts, is left awaiting its
  /// token.
  void start(const ModelForCausalLM& model, ForwardPass& pass, const Tensor& hidden, const Work& work);
  /// Waits for that work, as Download::wait does. The outputs then have their tokens, prompt scores and
  /// logits, and the tokens are appended to their sequences.
  void finish(const Work& work, const std::function<void()>& meanwhile);

 private:
  /// A SampleRow and what it points to.
  struct Question {
    SampleRow row;
    std::vector<LogitEdit> edits;
    std::vector<uint32_t> allowed;
  };

  /// The results of rows that were sampled together, on their way to the host.
  struct Turn {
    std::span<const HeadRow> rows;
    size_t fields = 0;
    std::unique_ptr<Download> results;
  };

  std::optional<int> alternatives(const HeadRow& row, const SamplingParams& sampling) const;
  void ask(const HeadRow& row, const Work& work, const std::vector<uint32_t>* mask, Question& question);
  Turn sample_rows(ForwardPass& pass, const Tensor& logits, Range share, const Work& work);
  void read_last_turn(const Work& work, const std::function<void()>& meanwhile);

  int vocabulary_, max_alternatives_, rows_at_once_;
  Scored scored_;
  bool normalize_;
  LogitEditor editor_;
  size_t next_mask_ = 0;
  Turn last_turn_;
};

}  // namespace baton

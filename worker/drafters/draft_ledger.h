// Which slots of the drafter's cache layers hold KV.
#pragma once

#include <span>
#include <vector>

#include "kernels/tensor.h"
#include "worker/sequences.h"

namespace baton {

/// The engine deals in blocks, and knows nothing of these layers. The books are kept by block, so what one
/// sequence has filled serves all that share its blocks or find them in the prefix cache. They follow from
/// the steps alone, so all ranks agree. A wrong entry could spoil a guess, but never a token.
class DraftLedger {
 public:
  /// A slot depends on the tokens up to `shift` positions after its own.
  DraftLedger(int block_size, int shift) : block_size_(block_size), shift_(shift) {}

  /// A lease brings its blocks filled, a copy is as its source, and a run voids the slots that it writes.
  void note(const StepRequest& step, std::span<WorkerSequence* const> sequences);
  /// The first position before `end` that must be computed, or `end`. With a shift that includes the last
  /// slot that another sequence has filled, whose next token may have been different.
  int first_missing(const WorkerSequence& sequence, int end);
  /// Requires that no earlier position is missing.
  void fill(WorkerSequence& sequence, Range positions);

 private:
  int& filled(BlockId block);

  int block_size_, shift_;
  std::vector<int> filled_;  // leading slots, for each block that has been named so far
};

}  // namespace baton

#include "worker/drafters/draft_ledger.h"

#include <algorithm>

namespace baton {

int& DraftLedger::filled(BlockId block) {
  const auto index = static_cast<size_t>(block);
  if (index >= filled_.size()) filled_.resize(index + 1);
  return filled_[index];
}

void DraftLedger::note(const StepRequest& step, std::span<WorkerSequence* const> sequences) {
  for (const LeaseGrant& grant : step.transfers.granted) {
    for (const BlockId block : grant.blocks) filled(block) = block_size_;
  }
  for (const BlockCopy& copy : step.copies) {
    const int slots = filled(copy.from);
    filled(copy.to) = slots;
  }
  for (size_t i = 0; i < step.runs.size(); ++i) {
    const Run& run = step.runs[i];
    WorkerSequence& sequence = *sequences[i];
    const int end = run.start + run.count + static_cast<int>(run.drafts.size()) + run.guesses;
    sequence.drafted = std::min(sequence.drafted, run.start);
    for (int index = run.start / block_size_; index * block_size_ < end; ++index) {
      int& slots = filled(sequence.blocks.at(index));
      slots = std::clamp(run.start - index * block_size_, 0, slots);
    }
  }
}

int DraftLedger::first_missing(const WorkerSequence& sequence, int end) {
  int position = sequence.drafted;
  while (position < end) {
    const int index = position / block_size_;
    const int reach = index * block_size_ + filled(sequence.blocks[index]);
    if (reach <= position) break;
    position = reach;
  }
  position = std::min(position, end);
  return position > sequence.drafted ? position - shift_ : position;
}

void DraftLedger::fill(WorkerSequence& sequence, Range positions) {
  for (int index = positions.begin / block_size_; index * block_size_ < positions.end; ++index) {
    int& slots = filled(sequence.blocks[index]);
    slots = std::clamp(positions.end - index * block_size_, slots, block_size_);
  }
  sequence.drafted = positions.end;
}

}  // namespace baton

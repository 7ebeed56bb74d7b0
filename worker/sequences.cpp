#include "worker/sequences.h"

#include <algorithm>

#include "common/errors.h"

namespace baton {
namespace {

std::vector<uint32_t> as_bits(const std::vector<Token>& tokens) {
  std::vector<uint32_t> bits(tokens.empty() ? 0 : std::ranges::max(tokens) / 32 + 1);
  for (const Token token : tokens) bits[token / 32] |= 1U << token % 32;
  return bits;
}

}  // namespace

std::vector<WorkerSequence*> WorkerSequences::update(const StepRequest& step) {
  just_released_.clear();
  for (const SequenceId id : step.released) just_released_.push_back(by_id_.extract(id));
  for (const Admission& admission : step.admitted) {
    BATON_CHECK(
        by_id_
            .emplace(admission.id, WorkerSequence{admission, {}, as_bits(admission.sampling.allowed_tokens)})
            .second);
  }
  std::vector<WorkerSequence*> running;
  for (const Run& run : step.runs) {
    BATON_CHECK(by_id_.contains(run.id));
    WorkerSequence& sequence = by_id_.at(run.id);
    const int end = run.start + run.count;
    BATON_CHECK(run.start >= 0 && run.count > 0 && end <= sequence.length());
    BATON_CHECK(run.sample ? end == sequence.length() : run.drafts.empty() && !run.masked);
    BATON_CHECK(run.given_logits.empty() || (run.sample && run.drafts.empty()));
    BATON_CHECK(run.guesses == 0 || (run.sample && run.count == 1 && run.drafts.empty()));
    if (!run.new_blocks.empty()) {
      BATON_CHECK(run.first_new_block <= std::ssize(sequence.blocks));
      sequence.blocks.resize(run.first_new_block);
      sequence.blocks.insert(sequence.blocks.end(), run.new_blocks.begin(), run.new_blocks.end());
    }
    running.push_back(&sequence);
  }
  return running;
}

}  // namespace baton

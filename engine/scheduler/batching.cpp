#include "engine/scheduler/batching.h"

#include <algorithm>

namespace baton {

// A job that is held back from its seat does not keep its batch alive, or those that may run could not.
Intake Batcher::intake(const Roster& roster) {
  if (roster.limits().batching != Batching::kStatic) return {};
  const auto belongs = [&](const auto& entry) {
    return entry.second->family->batched && roster.may_seat(*entry.second);
  };
  return {.new_jobs = roster.running().empty() && std::ranges::none_of(roster.waiting(), belongs),
          .needs_row = false};
}

RowMix Batcher::next_mix(const Roster& roster) {
  const Batching batching = roster.limits().batching;
  if (batching == Batching::kInflightFused) return {};
  const auto has_prompt = [](const Sequence* sequence) { return sequence->prompt_rows() > 0; };
  const bool prompts = std::ranges::any_of(roster.running(), has_prompt);
  const bool decodes = std::ranges::any_of(roster.running(), &Sequence::decoding);
  if (!prompts && !decodes) return {};
  ran_prompts_ = prompts && (!decodes || !ran_prompts_ || batching == Batching::kStatic);
  return {.prompts = ran_prompts_, .decodes = !ran_prompts_};
}

}  // namespace baton

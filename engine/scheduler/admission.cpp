#include "engine/scheduler/admission.h"

#include <algorithm>

#include "common/errors.h"

namespace baton {
namespace {

/// Whether the next step would have a row for `newcomer`, after the decodes and the more urgent prompts.
bool has_row_for(const Roster& roster, const Sequence& newcomer) {
  if (newcomer.job().prefill) return true;  // its prompt takes none here
  int64_t decodes = 0, prompt_rows = 0;
  for (const Sequence* sequence : roster.running()) {
    if (newcomer.urgency() < sequence->urgency()) break;
    decodes += sequence->decoding() ? 1 : 0;
    prompt_rows += sequence->prompt_rows();
  }
  return prompt_rows < roster.limits().max_prompt_rows && decodes + prompt_rows < roster.limits().max_rows;
}

const Sequence* sibling_with_prompt(const Roster& roster, const Sequence& sequence) {
  const auto siblings = roster.running(*sequence.family);
  const auto found = std::ranges::find_if(siblings, &Sequence::holds_prompt);
  return found == siblings.end() ? nullptr : *found;
}

/// The most KV that `sequence` can take over, from the prefix cache or from a sibling. It stops short of the
/// last row, which samples unless it is an export's, and of any row whose logprob or logits are owed.
Prefix best_prefix(const Roster& roster, Sequence& sequence) {
  if (sequence.job().pooling == PoolingType::kMean) return {};  // needs every row's hidden state
  const int sampled_rows = sequence.job().destination ? 0 : 1;
  int limit = sequence.unscored > 0 ? sequence.scored_rows() : sequence.positions() - sampled_rows;
  if (sequence.logits_owed > 0) limit = std::min(limit, sequence.first_owed_logits());
  Prefix cached = roster.cache().cached_prefix(sequence.table, sequence.history(), limit);
  const int shared = std::min(limit, sequence.lengths().shared_positions());
  const Sequence* sibling = sibling_with_prompt(roster, sequence);
  // The guarantee counts a job's prompt once, and the cache may hold another copy of it.
  const bool must_share = roster.limits().capacity == CapacityPolicy::kGuaranteedNoEvict;
  const bool forks = sibling && (must_share || shared > cached.positions);
  return forks ? roster.cache().fork(sibling->table, shared) : cached;
}

class Admitter {
 public:
  Admitter(Roster& roster, Intake intake) : roster_(roster), intake_(intake) {}

  /// Returns false if neither this sequence nor any after it may be seated now.
  bool consider(Sequence& sequence) {
    const Family& family = *sequence.family;
    if (sequence.parked || !(intake_.new_jobs || family.batched)) return true;
    // One that was preempted must first get its last runs back.
    if (sequence.runs_in_flight > 0 || (intake_.needs_row && !has_row_for(roster_, sequence))) return false;
    const bool begun = !roster_.running(family).empty();
    const bool prompt_under_way = begun && !sibling_with_prompt(roster_, sequence);
    if (begun && family.has_beams()) return prompt_under_way;  // it is seat_beams' to seat
    return prompt_under_way ? keep_place(sequence) : seat(sequence);
  }

 private:
  bool fits(Claim claim) const { return (claim + kept_).within(roster_.limits()); }

  // A choice waits for the sibling that computes its prompt. Others may pass it, but not take its place.
  bool keep_place(const Sequence& sequence) {
    kept_ = kept_ + claim_of_later_choice(roster_, sequence);
    return fits(claim_of_running(roster_));
  }

  bool seat(Sequence& sequence) {
    while (!seat_in_free_room(sequence)) {
      const std::optional<Claim> least = claim_after_preempting(roster_, sequence);
      if (!least || !fits(*least)) return false;
      const Sequence& preempted = roster_.preempt_last();
      BATON_CHECK(sequence.urgency() < preempted.urgency());
    }
    return true;
  }

  bool seat_in_free_room(Sequence& sequence) {
    const Claim claim = claim_of_running(roster_);
    if (!fits(claim + Claim{.seats = 1})) return false;
    const Prefix prefix = best_prefix(roster_, sequence);
    if (!fits(claim + claim_of_newcomer(roster_, sequence, prefix))) return false;
    roster_.admit(sequence, prefix);
    const bool reserved = roster_.reserve(sequence, sequence.positions());
    BATON_CHECK(reserved);
    return true;
  }

  Roster& roster_;
  const Intake intake_;
  Claim kept_;
};

}  // namespace

void grow_running(Roster& roster) {
  for (size_t i = 0; i < roster.running().size();) {
    Sequence& sequence = *roster.running()[i];
    if (roster.reserve(sequence, sequence.positions())) {
      ++i;
    } else {
      roster.preempt_last();
    }
  }
}

void admit_waiting(Roster& roster, Intake intake) {
  Admitter admitter(roster, intake);
  for (auto next = roster.waiting().begin(); next != roster.waiting().end();) {
    Sequence& sequence = *next->second;
    if (roster.may_seat(sequence) && !admitter.consider(sequence)) break;
    next = roster.waiting().upper_bound(sequence.urgency());
  }
}

}  // namespace baton

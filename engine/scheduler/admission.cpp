#include "engine/scheduler/admission.h"

#include <algorithm>

#include "common/errors.h"

namespace baton {
namespace {

/// Seats and blocks that are spoken for.
struct Claim {
  int seats = 0;
  int64_t blocks = 0;
};

/// What the running sequences hold, and will soon need.
Claim claim_of_running(const Roster& roster) {
  Claim claim{.blocks = roster.cache().held()};
  for (const Sequence* sequence : roster.running()) {
    ++claim.seats;
    claim.blocks += roster.cache().cost(sequence->table, sequence->positions(kHeadroomTokens));
  }
  return claim;
}

/// The most that `newcomer` and those that it cannot preempt would need, were they alone and sharing nothing.
Claim claim_down_to(const Roster& roster, const Sequence& newcomer) {
  const PoolShape& pool = roster.limits().pool;
  Claim claim{1, pool.blocks_for(newcomer.positions(kHeadroomTokens))};
  for (const Sequence* sequence : roster.running()) {
    if (newcomer.urgency() < sequence->urgency() && sequence->preemptible()) continue;
    ++claim.seats;
    claim.blocks += std::max<int64_t>(pool.blocks_for(sequence->positions(kHeadroomTokens)),
                                      std::ssize(sequence->table.blocks));
  }
  return claim;
}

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
/// last row, which samples unless it is an export's, and of any row whose logprob is owed.
Prefix best_prefix(const Roster& roster, Sequence& sequence) {
  if (sequence.job().pooling == PoolingType::kMean) return {};  // needs every row's hidden state
  const int sampled_rows = sequence.job().destination ? 0 : 1;
  const int limit = sequence.unscored > 0 ? sequence.scored_rows() : sequence.positions() - sampled_rows;
  Prefix cached = roster.cache().cached_prefix(sequence.table, sequence.history(), limit);
  const int shared = std::min(limit, sequence.lengths().shared_positions());
  const Sequence* sibling = sibling_with_prompt(roster, sequence);
  return sibling && shared > cached.positions ? roster.cache().fork(sibling->table, shared) : cached;
}

class Admitter {
 public:
  explicit Admitter(Roster& roster) : roster_(roster) {}

  /// Returns false if neither this sequence nor any after it may be seated now.
  bool consider(Sequence& sequence) {
    // One that was preempted must first get its last runs back.
    if (sequence.runs_in_flight > 0 || !has_row_for(roster_, sequence)) return false;
    const bool prompt_under_way =
        !roster_.running(*sequence.family).empty() && !sibling_with_prompt(roster_, sequence);
    return prompt_under_way ? keep_place(sequence) : seat(sequence);
  }

 private:
  bool fits(Claim claim) const {
    return claim.seats + kept_.seats <= roster_.limits().seats() &&
           claim.blocks + kept_.blocks <= roster_.limits().pool.blocks;
  }

  // A choice waits for the sibling that computes its prompt. Others may pass it, but not take its place.
  bool keep_place(const Sequence& sequence) {
    const PoolShape& pool = roster_.limits().pool;
    ++kept_.seats;
    kept_.blocks += pool.blocks_for(sequence.positions(kHeadroomTokens)) -
                    pool.full_blocks(sequence.lengths().shared_positions());
    return fits(claim_of_running(roster_));
  }

  bool seat(Sequence& sequence) {
    while (!seat_in_free_room(sequence)) {
      if (!fits(claim_down_to(roster_, sequence))) return false;
      const Sequence& preempted = roster_.preempt_last();
      BATON_CHECK(sequence.urgency() < preempted.urgency());
    }
    return true;
  }

  bool seat_in_free_room(Sequence& sequence) {
    Claim claim = claim_of_running(roster_);
    ++claim.seats;
    if (!fits(claim)) return false;
    const Prefix prefix = best_prefix(roster_, sequence);
    claim.blocks += roster_.cache().cost(prefix, sequence.positions(kHeadroomTokens));
    if (!fits(claim)) return false;
    roster_.admit(sequence, prefix);
    const bool reserved = roster_.reserve(sequence, sequence.positions());
    BATON_CHECK(reserved);
    return true;
  }

  Roster& roster_;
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

void admit_waiting(Roster& roster) {
  Admitter admitter(roster);
  for (auto next = roster.waiting().begin(); next != roster.waiting().end();) {
    Sequence& sequence = *next->second;
    if (roster.may_seat(sequence) && !admitter.consider(sequence)) break;
    next = roster.waiting().upper_bound(sequence.urgency());
  }
}

}  // namespace baton

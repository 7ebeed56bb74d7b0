// How much of the seats and the pool is spoken for, under each CapacityPolicy.
//
// kMaxUtilization counts what sequences hold and will soon need, so a later shortage preempts some.
// kGuaranteedNoEvict counts each at its longest, and shares only a job's prompt, so no shortage can come.
// Under both, a beam search that has a seat is counted with a seat for each beam.
#pragma once

#include "engine/scheduler/roster.h"

namespace baton {

/// A sequence is admitted only if it, and all that run, could then grow by this many tokens. So one that was
/// preempted does not come back into the same shortage.
inline constexpr int kHeadroomTokens = 16;

struct Claim {
  int seats = 0;
  int64_t blocks = 0;

  Claim operator+(const Claim& other) const { return {seats + other.seats, blocks + other.blocks}; }
  bool within(const SchedulerLimits& limits) const {
    return seats <= limits.seats() && blocks <= limits.pool.blocks;
  }
};

/// The most blocks that so many sequences of one job can hold.
int64_t blocks_at_longest(const PoolShape& pool, Lengths lengths, int sequences);

/// What the running sequences hold, and will soon need, whatever the policy.
int64_t blocks_soon(const Roster& roster);

Claim claim_of_running(const Roster& roster);
/// What a waiting sequence adds to that, if it starts from `prefix`.
Claim claim_of_newcomer(const Roster& roster, const Sequence& newcomer, const Prefix& prefix);
/// The same for a choice that will share the prompt which a sibling is computing.
Claim claim_of_later_choice(const Roster& roster, const Sequence& choice);
/// The most that `newcomer` and those that it cannot preempt would need, were they alone and sharing nothing.
/// Nothing if the policy lets it preempt none.
std::optional<Claim> claim_after_preempting(const Roster& roster, const Sequence& newcomer);

}  // namespace baton

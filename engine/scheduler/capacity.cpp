#include "engine/scheduler/capacity.h"

#include <algorithm>

namespace baton {
namespace {

bool guaranteed(const Roster& roster) {
  return roster.limits().capacity == CapacityPolicy::kGuaranteedNoEvict;
}

/// The seats and the longest blocks of a family that has so many sequences running. A beam search that is too
/// wide for the server claims all of it.
Claim claim_of_family(const SchedulerLimits& limits, const Family& family, int running) {
  if (running == 0) return {};
  const int count = family.has_beams() ? family.width : running;
  const int64_t blocks = blocks_at_longest(limits.pool, family.job.lengths(), count);
  if (!family.has_beams()) return {count, blocks};
  return {std::min(count, limits.seats()), std::min<int64_t>(blocks, limits.pool.blocks)};
}

/// What one more running sequence adds to that.
Claim claim_of_one_more(const Roster& roster, const Family& family) {
  const int running = static_cast<int>(roster.running(family).size());
  const Claim before = claim_of_family(roster.limits(), family, running);
  const Claim after = claim_of_family(roster.limits(), family, running + 1);
  return {after.seats - before.seats, after.blocks - before.blocks};
}

/// Siblings lie side by side among the running.
template <class Counts>
Claim claim_of_families(const Roster& roster, Counts counts) {
  Claim claim;
  const std::vector<Sequence*>& running = roster.running();
  for (size_t next = 0; next < running.size();) {
    const Family& family = *running[next]->family;
    int counted = 0;
    for (; next < running.size() && running[next]->family.get() == &family; ++next)
      counted += counts(*running[next]) ? 1 : 0;
    claim = claim + claim_of_family(roster.limits(), family, counted);
  }
  return claim;
}

}  // namespace

int64_t blocks_at_longest(const PoolShape& pool, Lengths lengths, int sequences) {
  const int shared = pool.full_blocks(lengths.shared_positions());
  return shared + int64_t{sequences} * (pool.blocks_for(lengths.max_positions()) - shared);
}

int64_t blocks_soon(const Roster& roster) {
  int64_t blocks = roster.cache().held();
  for (const Sequence* sequence : roster.running())
    blocks += roster.cache().cost(sequence->table, sequence->positions(kHeadroomTokens));
  return blocks;
}

Claim claim_of_running(const Roster& roster) {
  Claim claim = claim_of_families(roster, [](const Sequence&) { return true; });
  if (!guaranteed(roster)) claim.blocks = blocks_soon(roster);
  return claim;
}

Claim claim_of_newcomer(const Roster& roster, const Sequence& newcomer, const Prefix& prefix) {
  Claim claim = claim_of_one_more(roster, *newcomer.family);
  if (!guaranteed(roster)) claim.blocks = roster.cache().cost(prefix, newcomer.positions(kHeadroomTokens));
  return claim;
}

Claim claim_of_later_choice(const Roster& roster, const Sequence& choice) {
  if (guaranteed(roster)) return claim_of_one_more(roster, *choice.family);
  const PoolShape& pool = roster.limits().pool;
  return {1, pool.blocks_for(choice.positions(kHeadroomTokens)) -
                 pool.full_blocks(choice.lengths().shared_positions())};
}

std::optional<Claim> claim_after_preempting(const Roster& roster, const Sequence& newcomer) {
  if (guaranteed(roster)) return std::nullopt;
  const auto stays = [&](const Sequence& other) {
    return other.urgency() < newcomer.urgency() || !other.preemptible();
  };
  const PoolShape& pool = roster.limits().pool;
  Claim claim{claim_of_families(roster, stays).seats + claim_of_one_more(roster, *newcomer.family).seats,
              pool.blocks_for(newcomer.positions(kHeadroomTokens))};
  for (const Sequence* sequence : roster.running()) {
    if (!stays(*sequence)) continue;
    claim.blocks += std::max<int64_t>(pool.blocks_for(sequence->positions(kHeadroomTokens)),
                                      std::ssize(sequence->table.blocks));
  }
  return claim;
}

}  // namespace baton

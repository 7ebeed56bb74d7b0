#include "engine/scheduler/beams.h"

#include <algorithm>
#include <ranges>

#include "common/errors.h"
#include "engine/scheduler/capacity.h"

namespace baton {
namespace {

SequenceId id_at(const Family& family, int place) {
  return SequenceId{static_cast<uint64_t>(family.first) + place};
}

size_t place_of(const Family& family, SequenceId id) {
  return static_cast<uint64_t>(id) - static_cast<uint64_t>(family.first);
}

/// Who gives way to a beam of `family`, if anyone does.
Sequence* victim_for(const Roster& roster, const Family& family) {
  const Urgency own{family.job.priority, family.first};
  for (Sequence* other : std::views::reverse(roster.running())) {
    if (other->urgency() < own) break;
    if (other->family.get() == &family ? other->parked : other->preemptible()) return other;
  }
  return nullptr;
}

/// Returns false if the beam must wait.
bool seat_beam(Roster& roster, Sequence& beam) {
  const Family& family = *beam.family;
  while (std::ranges::any_of(roster.running(family), &Sequence::holds_prompt)) {
    const Prefix prefix = common_prefix(roster, beam, beam.positions() - 1);
    const int cost = roster.cache().cost(prefix, beam.positions(kHeadroomTokens));
    const Claim claim{static_cast<int>(roster.running().size()) + 1, blocks_soon(roster) + cost};
    if (claim.within(roster.limits())) {
      roster.admit(beam, prefix);
      const bool reserved = roster.reserve(beam, beam.positions());
      BATON_CHECK(reserved);
      return true;
    }
    Sequence* victim = victim_for(roster, family);
    if (victim == nullptr) break;
    roster.preempt(*victim);
  }
  return false;
}

}  // namespace

std::vector<SequenceId> branch_beams(Roster& roster, std::span<const Branch> branches) {
  const Family& family = *roster.find(branches.front().parent)->family;
  BATON_CHECK(family.has_beams() && std::ssize(branches) <= family.width);
  std::vector<bool> is_parent(family.width), continued(family.width);
  for (const Branch& branch : branches) is_parent.at(place_of(family, branch.parent)) = true;

  std::vector<Sequence*> spare;  // those with a seat last, to be taken first
  for (int place = family.width; place-- > 0;) {
    Sequence& sequence = *roster.find(id_at(family, place));
    BATON_CHECK(sequence.parked);
    if (!is_parent[place]) spare.push_back(&sequence);
  }
  std::ranges::partition(spare, [](const Sequence* sequence) { return !sequence->running; });

  std::vector<SequenceId> ids;
  for (const Branch& branch : branches) {
    if (!continued[place_of(family, branch.parent)]) {
      continued[place_of(family, branch.parent)] = true;
      ids.push_back(branch.parent);
      continue;
    }
    roster.copy_beam(*roster.find(branch.parent), *spare.back());
    ids.push_back(spare.back()->id);
    spare.pop_back();
  }
  for (Sequence* unused : spare) {
    roster.stand_down(*unused);
    unused->preempted = false;
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    Sequence& beam = *roster.find(ids[i]);
    beam.output.push_back(branches[i].token);
    beam.parked = false;
    roster.withdraw(beam);
  }
  return ids;
}

Prefix common_prefix(const Roster& roster, const Sequence& beam, int limit) {
  const Sequence* best = nullptr;
  int most = 0;
  for (const Sequence* sibling : roster.running(*beam.family)) {
    const auto agreed = std::ranges::mismatch(beam.output, sibling->output).in1 - beam.output.begin();
    const int positions =
        std::min({limit, sibling->table.written, beam.lengths().prompt + static_cast<int>(agreed)});
    if (positions <= most) continue;
    best = sibling;
    most = positions;
  }
  return best ? roster.cache().fork(best->table, most) : Prefix{};
}

void seat_beams(Roster& roster) {
  std::vector<const Family*> searches;
  for (const Sequence* sequence : roster.running()) {
    const Family* family = sequence->family.get();
    if (family->has_beams() && (searches.empty() || searches.back() != family)) searches.push_back(family);
  }
  for (const Family* family : searches) {
    for (int place = 0; place < family->width; ++place) {
      Sequence* beam = roster.find(id_at(*family, place));
      if (!beam || beam->running || beam->parked || beam->runs_in_flight > 0) continue;
      if (!seat_beam(roster, *beam)) break;
    }
  }
}

}  // namespace baton

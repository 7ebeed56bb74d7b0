// A beam search's part of the roster: a fixed set of sequences, among which the live beams move.
#pragma once

#include <span>
#include <vector>

#include "engine/scheduler/roster.h"

namespace baton {

/// A beam of the next round: the tokens of `parent`, and one more.
struct Branch {
  SequenceId parent{};
  Token token = 0;
};

/// Returns the sequence that now holds each branch. A parent's first branch stays in its place. The others
/// take those of the parents that have none, and share their own parent's blocks. Sequences left over stay
/// parked. Requires that all of the job's sequences are parked.
std::vector<SequenceId> branch_beams(Roster& roster, std::span<const Branch> branches);

/// The most KV that a beam can take over from a running sibling, within its first `limit` positions.
Prefix common_prefix(const Roster& roster, const Sequence& beam, int limit);

/// A round needs all of its beams. So a search that has a seat gets its other beams seated before anything
/// that waits: in the place of less urgent jobs if need be, or else of its own beams that have had their
/// turn.
void seat_beams(Roster& roster);

}  // namespace baton

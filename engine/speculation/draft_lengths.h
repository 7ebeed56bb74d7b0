// How many of its drafts each sequence gets to verify.
#pragma once

#include <span>
#include <vector>

#include "engine/speculation/drafter.h"
#include "engine/speculation/step_costs.h"

namespace baton {

struct Bid {
  Offer offer;
  int horizon = 1;  // the tokens that the sequence is expected to go on for
};

/// A length for each bid, such that a step of `decodes` sequences yields the most tokens for its time. All
/// are 0 unless that clearly beats a plain step.
std::vector<int> choose_draft_lengths(std::span<const Bid> bids, int decodes, const StepCosts& costs);

}  // namespace baton

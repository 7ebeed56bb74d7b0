#include "engine/speculation/draft_lengths.h"

#include <algorithm>
#include <tuple>

namespace baton {
namespace {

/// The estimates are noisy, and a step with drafts cannot overlap with the next.
constexpr double kLeastGain = 1.04;

struct Candidate {
  double chance = 0;
  int bid = 0, depth = 0;
  double toll = 0;  // what its sequence's lag costs each step, if spread over the horizon
};

/// Likeliest first, which keeps a sequence's own in order.
std::vector<Candidate> rank_candidates(std::span<const Bid> bids, int decodes, const StepCosts& costs) {
  std::vector<Candidate> candidates;
  for (int bid = 0; bid < std::ssize(bids); ++bid) {
    const Offer& offer = bids[bid].offer;
    if (offer.chances.empty()) continue;
    const double steps = bids[bid].horizon / (1 + offer.chances[0]);
    const double toll = offer.lag * costs.drafter_row(decodes) / steps;
    if (toll * decodes > offer.chances[0]) continue;
    for (int i = 0; i < std::ssize(offer.chances); ++i)
      candidates.push_back({offer.chances[i], bid, i + 1, i == 0 ? toll : 0});
  }
  std::ranges::sort(candidates, {},
                    [](const Candidate& one) { return std::tuple(-one.chance, one.depth, one.bid); });
  return candidates;
}

}  // namespace

std::vector<int> choose_draft_lengths(std::span<const Bid> bids, int decodes, const StepCosts& costs) {
  const std::vector<Candidate> candidates = rank_candidates(bids, decodes, costs);
  double tokens = decodes, tolls = 0, best_gain = kLeastGain;
  int rows = 0, passes = 0, best_rows = 0;
  for (const Candidate& candidate : candidates) {
    tokens += candidate.chance;
    tolls += candidate.toll;
    passes = std::max(passes, candidate.depth);
    const double cost = costs.step(decodes, ++rows) + passes * costs.drafter_pass(decodes) + tolls;
    if (const double gain = tokens / decodes / cost; gain > best_gain) {
      best_gain = gain;
      best_rows = rows;
    }
  }
  std::vector<int> lengths(bids.size());
  for (const Candidate& candidate : std::span(candidates).first(best_rows)) ++lengths[candidate.bid];
  return lengths;
}

}  // namespace baton

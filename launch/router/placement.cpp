#include "launch/router/placement.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace baton::router {
namespace {

// The share of a prompt's cost that no cache saves. A full hit thus outweighs up to five times the load.
constexpr double kUnsavedShare = 0.25;
// Requests share steps, so the first few slow a newcomer by much less than their number says.
constexpr double kIdleLoad = 2;
// A decode instance that has only unlike prefill instances is used once the others are this much busier.
constexpr double kCrossingPenalty = 4;

size_t index_capacity(const Registration& about) {
  if (!about.cache_tokens) return kMaxIndexChunks;
  return std::min(static_cast<size_t>(*about.cache_tokens) * kBytesPerToken / kChunkBytes, kMaxIndexChunks);
}

size_t matched_bytes(const Instance& instance, const PromptKey& prompt) {
  return instance.prefixes.match(prompt.chunks) * kChunkBytes;
}

bool alike(const Instance& a, const Instance& b) { return a.about.numerics_id == b.about.numerics_id; }

/// Of equally cheap ones, the one that has waited longest for its turn.
template <class Cost>
InstancePtr cheapest(const std::vector<InstancePtr>& candidates, Cost cost) {
  InstancePtr best;
  std::pair<double, uint64_t> best_rank;
  for (const InstancePtr& candidate : candidates) {
    const std::pair<double, uint64_t> rank(cost(*candidate), candidate->last_turn);
    if (best && best_rank <= rank) continue;
    best = candidate;
    best_rank = rank;
  }
  return best;
}

}  // namespace

Instance::Instance(Registration registration)
    : about(std::move(registration)), prefixes(index_capacity(about)) {}

int count_healthy(std::span<const InstancePtr> instances, Role role) {
  return std::ranges::count_if(
      instances, [role](const InstancePtr& one) { return one->healthy && one->about.role == role; });
}

bool Placement::crosses_numerics() const { return prefill && !alike(*prefill, *server); }

Placement Placer::choose(std::span<const InstancePtr> instances, const PromptKey* prompt,
                         std::span<const InstancePtr> tried) const {
  std::vector<InstancePtr> servers, prefills;
  for (const InstancePtr& instance : instances) {
    if (!instance->healthy || std::ranges::count(tried, instance) > 0) continue;
    if (instance->about.role == server_role()) servers.push_back(instance);
    if (instance->about.role == Role::kPrefill && splitwise_ && !instance->about.paused)
      prefills.push_back(instance);
  }
  const auto paused = [](const InstancePtr& server) { return server->about.paused; };
  if (!std::ranges::all_of(servers, paused)) std::erase_if(servers, paused);
  if (!prompt) return {.server = cheapest(servers, [](const Instance& server) { return server.load; })};

  const auto has_partner = [&](const Instance& server) {
    return std::ranges::any_of(prefills, [&](const InstancePtr& prefill) { return alike(*prefill, server); });
  };
  const InstancePtr server = cheapest(servers, [&](const Instance& candidate) {
    return cost(candidate, *prompt) * (has_partner(candidate) ? 1 : kCrossingPenalty);
  });
  if (!server) return {};
  if (has_partner(*server))
    std::erase_if(prefills, [&](const InstancePtr& prefill) { return !alike(*prefill, *server); });
  return {.server = server,
          .prefill = cheapest(prefills, [&](const Instance& candidate) { return cost(candidate, *prompt); }),
          .matched_bytes = matched_bytes(*server, *prompt)};
}

Placement Placer::choose_heir(std::span<const InstancePtr> instances, const PromptKey& prompt,
                              std::span<const InstancePtr> tried, const Instance& author, bool begun) const {
  for (const bool needs_alike : {true, false}) {
    std::vector<InstancePtr> fit;
    std::ranges::copy_if(instances, std::back_inserter(fit), [&](const InstancePtr& one) {
      return one->about.role != server_role() ||
             (one->about.takes_handovers() && (!needs_alike || alike(*one, author)));
    });
    if (Placement placement = choose(fit, &prompt, tried); placement.server) return placement;
  }
  return begun ? Placement() : choose(instances, &prompt, tried);
}

void Placer::record(const Placement& placement, const PromptKey& prompt) {
  ++turns_;
  for (Instance* instance : {placement.server.get(), placement.prefill.get()}) {
    if (!instance) continue;
    instance->prefixes.add(prompt.chunks);
    instance->last_turn = turns_;
    ++instance->placed;
    ++instance->load;
  }
}

/// The work that is left to do, times how crowded the instance is.
double Placer::cost(const Instance& instance, const PromptKey& prompt) const {
  if (policy_ == Policy::kRoundRobin) return 0;
  const double hit = static_cast<double>(matched_bytes(instance, prompt)) /
                     static_cast<double>(std::max<size_t>(prompt.bytes, 1));
  return (1 - hit + kUnsavedShare) * (instance.load + kIdleLoad);
}

}  // namespace baton::router

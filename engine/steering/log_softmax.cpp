#include "engine/steering/log_softmax.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/noise.h"

namespace baton {
namespace {

constexpr size_t kLanes = 16;  // sums that are kept apart, so that a compiler may run them side by side
constexpr float kLeastExponent = -80;

/// e^x for x in [kLeastExponent, 0], to 2 units in the last place. The C library's differs from host to host.
/// The kernels' exp_of needs a vector type with fused multiply-add, and the engine is built for any CPU.
float portable_exp(float x) {
  constexpr float kRounder = 0x1.8p23F, kLn2High = 0x1.63p-1F, kLn2Low = -0x1.bd0106p-13F;
  const float shifted = x * std::numbers::log2e_v<float> + kRounder, twos = shifted - kRounder;
  const float r = x - twos * kLn2High - twos * kLn2Low;
  const float tail = 1.F / 24 + r * (1.F / 120 + r * (1.F / 720 + r * (1.F / 5040)));
  const float series = 1 + r * (1 + r * (1.F / 2 + r * (1.F / 6 + r * tail)));
  return std::bit_cast<float>(std::bit_cast<uint32_t>(series) + (std::bit_cast<uint32_t>(shifted) << 23));
}

double sum_of_exponentials(std::span<const float> logits, float most) {
  std::array<double, kLanes> sums{};
  for (size_t first = 0; first < logits.size(); first += kLanes) {
    std::array<float, kLanes> exponents;
    exponents.fill(kLeastExponent);
    for (size_t i = 0; i < std::min(kLanes, logits.size() - first); ++i)
      exponents[i] = std::max(logits[first + i] - most, kLeastExponent);
    for (size_t i = 0; i < kLanes; ++i) sums[i] += portable_exp(exponents[i]);
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

bool goes_before(const TokenLogprob& a, const TokenLogprob& b) {
  return a.logprob > b.logprob || (a.logprob == b.logprob && a.token < b.token);
}

}  // namespace

std::vector<float> log_softmax(std::span<const float> logits) {
  float most = -HUGE_VALF;
  for (const float logit : logits) {
    if (logit <= most) continue;
    if (!std::isfinite(logit)) return {};
    most = logit;
  }
  std::vector<float> logprobs(logits.begin(), logits.end());
  if (most == -HUGE_VALF) return logprobs;
  const auto log_sum = static_cast<float>(portable_log(sum_of_exponentials(logits, most)));
  for (float& value : logprobs) value = value - most - log_sum;
  return logprobs;
}

std::vector<TokenLogprob> likeliest(std::span<const float> logprobs, size_t count) {
  std::vector<TokenLogprob> heap;  // the least likely on top
  float bar = count == 0 ? HUGE_VALF : -HUGE_VALF;
  for (size_t token = 0; token < logprobs.size(); ++token) {
    if (logprobs[token] <= bar) continue;
    if (heap.size() == count) {
      std::ranges::pop_heap(heap, goes_before);
      heap.pop_back();
    }
    heap.push_back({static_cast<Token>(token), logprobs[token]});
    std::ranges::push_heap(heap, goes_before);
    if (heap.size() == count) bar = heap.front().logprob;
  }
  std::ranges::sort_heap(heap, goes_before);
  return heap;
}

int rank_of(std::span<const float> logprobs, Token token) {
  const float own = logprobs[token];
  const auto before =
      std::ranges::count_if(logprobs.first(token), [own](float other) { return other >= own; });
  const auto after =
      std::ranges::count_if(logprobs.subspan(token), [own](float other) { return other > own; });
  return static_cast<int>(1 + before + after);
}

}  // namespace baton

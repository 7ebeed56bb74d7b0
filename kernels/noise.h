// Randomness as a pure function of (seed, choice, position, token).
#pragma once

#include <bit>
#include <cstdint>
#include <numbers>

#include "common/ids.h"

namespace baton {

inline constexpr uint64_t kCounterStep = 0x9E3779B97F4A7C15;

constexpr uint64_t counter_state(uint64_t key, uint64_t counter) {
  return key + (counter + 1) * kCounterStep;
}

/// All of SplitMix64's mixing but the last step, which leaves the highest 31 bits as they are.
constexpr uint64_t mix_high_bits(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  return (bits ^ bits >> 27) * 0x94D049BB133111EB;
}

/// Value number `counter` of the SplitMix64 sequence that starts at `key`.
constexpr uint64_t counter_hash(uint64_t key, uint64_t counter) {
  const uint64_t bits = mix_high_bits(counter_state(key, counter));
  return bits ^ bits >> 31;
}

/// The key for drawing the token at `position` of a sequence.
constexpr uint64_t noise_key(uint64_t seed, int choice, int position) {
  return counter_hash(counter_hash(counter_hash(seed, 0), choice), position);
}

/// Uniform on the open interval (0, 1).
constexpr double uniform_noise(uint64_t key, Token token) {
  return (static_cast<double>(static_cast<int64_t>(counter_hash(key, token) >> 12)) + 0.5) * 0x1p-52;
}

/// ln(x) for a positive, normal x. The C library's may differ in the last bit from host to host.
constexpr double portable_log(double x) {
  constexpr auto kSqrtHalf = std::bit_cast<int64_t>(std::numbers::sqrt2 / 2);
  const int64_t exponent = (std::bit_cast<int64_t>(x) - kSqrtHalf) >> 52;
  const auto mantissa = std::bit_cast<double>(std::bit_cast<int64_t>(x) - exponent * (int64_t{1} << 52));
  const double s = (mantissa - 1) / (mantissa + 1);  // ln(mantissa) = 2 atanh(s), and |s| < 0.172
  double series = 0;
  for (int n = 21; n > 0; n -= 2) series = series * (s * s) + 1.0 / n;
  return 2 * s * series + static_cast<double>(exponent) * std::numbers::ln2;
}

/// Exponential with mean 1. The greatest weight / noise falls on each token in proportion to its weight;
/// this is the Gumbel-max draw, without its logarithms.
constexpr double exponential_noise(uint64_t key, Token token) {
  return -portable_log(uniform_noise(key, token));
}

}  // namespace baton

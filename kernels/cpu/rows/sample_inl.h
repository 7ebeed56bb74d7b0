// The parts of a draw that visit every token. They are plain loops over integers, which the compiler
// vectorises.
#pragma once

#include "kernels/cpu/math_inl.h"
#include "kernels/cpu/rows/kernels.h"
#include "kernels/noise.h"

namespace baton::cpu {

// exponential_noise is at least 1 - uniform_noise, and that is at least its own first 31 bits.
template <class V>
float race_bound(const float* weights, int count, float least, uint64_t key, Token first) {
  uint64_t hashes[kDrawBlock];
  float floors[kDrawBlock];
  uint64_t state = counter_state(key, first);
  for (uint64_t& hash : hashes) {
    hash = mix_high_bits(state);
    state += kCounterStep;
  }
  for (int i = 0; i < kDrawBlock; ++i)
    floors[i] = static_cast<float>(static_cast<int32_t>(~hashes[i] >> 33)) * 0x1p-31F;
  const V zero = V::all(0);
  V most = zero;
  for (int i = 0; i < count; i += kLanes) {
    const V weight = V::load(weights + i);
    most = V::max(V::if_less(weight, V::all(least), zero, weight / V::load(floors + i)), most);
  }
  return max_lanes(most);
}

// fixed_point(weight) in two halves of 20 bits, so that 32-bit lanes can hold the sums.
template <class V>
Mass mass(std::span<const float> values, const float* weights, float least, float bar) {
  uint32_t all_high = 0, all_low = 0, above_high = 0, above_low = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t counts = weights[i] >= least ? ~0U : 0, is_above = values[i] > bar ? ~0U : 0;
    const float scaled = std::bit_cast<float>(std::bit_cast<uint32_t>(weights[i]) & counts) * 0x1p20F;
    const auto high = static_cast<int32_t>(scaled);
    const auto low = static_cast<int32_t>((scaled - static_cast<float>(high)) * 0x1p20F);
    all_high += high;
    all_low += low;
    above_high += high & is_above;
    above_low += low & is_above;
  }
  return {(int64_t{all_high} << 20) + all_low, (int64_t{above_high} << 20) + above_low};
}

}  // namespace baton::cpu

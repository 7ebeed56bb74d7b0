// The parts of a draw that visit every token. They only give bounds, so they may use that a float's bits,
// read as an integer, are its base-2 logarithm but for a line: never above it, and at most 0.087 below. The
// loops over integers are left to the compiler to vectorise.
#pragma once

#include "kernels/cpu/math_inl.h"
#include "kernels/cpu/rows/kernels.h"
#include "kernels/noise.h"

namespace baton::cpu {

inline constexpr float kBitsPerNat = 0x1p23F * std::numbers::log2e_v<float>, kBitsOfOne = 0x1p23F * 127;

// exponential_noise is at least 1 - uniform_noise, and that is at least its own first 31 bits.
template <class V>
float race_bound(std::span<const float> values, float shift, float scale, uint64_t key, Token first) {
  uint64_t hashes[kDrawBlock];
  float noise_bits[kDrawBlock];
  uint64_t state = counter_state(key, first);
  for (uint64_t& hash : hashes) {
    hash = mix_high_bits(state);
    state += kCounterStep;
  }
  for (int i = 0; i < kDrawBlock; ++i) {
    const auto noise = static_cast<float>(INT32_MAX - static_cast<int32_t>(hashes[i] >> 33));
    noise_bits[i] = static_cast<float>(std::bit_cast<int32_t>(noise));
  }
  V most = V::all(kMinusInfinity);
  for (int i = 0; i < std::ssize(values); i += kLanes) {
    const V some = load_some<V>(&values[i], static_cast<int>(values.size()) - i, kMinusInfinity);
    const V power = (some - V::all(shift)) * V::all(scale);
    most = V::max(V::fma(V::load(noise_bits + i), V::all(-1 / kBitsPerNat), power), most);
  }
  return max_lanes(most) + (kBitsOfOne + 31 * 0x1p23F) / kBitsPerNat;
}

template <class V>
RoughMass rough_mass(std::span<const float> values, float shift, float scale, float bar) {
  const V zero = V::all(0);
  V all = zero, above = zero;
  for (int i = 0; i < std::ssize(values); i += kLanes) {
    const V some = load_some<V>(&values[i], static_cast<int>(values.size()) - i, kMinusInfinity);
    const V power = V::max((some - V::all(shift)) * V::all(scale), V::all(-80));
    float lanes[kLanes];
    V::fma(power, V::all(kBitsPerNat), V::all(kBitsOfOne)).store(lanes);
    for (float& lane : lanes) lane = std::bit_cast<float>(static_cast<int32_t>(lane));
    const V weights = V::load(lanes);
    all = all + weights;
    above = above + V::if_less(V::all(bar), some, weights, zero);
  }
  return {sum_lanes(all), sum_lanes(above)};
}

}  // namespace baton::cpu

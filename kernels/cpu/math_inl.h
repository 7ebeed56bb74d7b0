// Elementwise functions and reductions over a vector type V (simd/scalar.h). The end of a row goes through
// the same code as its body, padded, so a value's place never changes its bits.
#pragma once

#include "kernels/cpu/target.h"

namespace baton::cpu {

/// The first min(count, kLanes) values, then `padding`.
template <class V>
BATON_INLINE V load_some(const float* from, int count, float padding = 0) {
  if (count >= kLanes) return V::load(from);
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : padding;
  return V::load(lanes);
}

template <class V>
BATON_INLINE void store_some(V values, float* to, int count) {
  if (count >= kLanes) return values.store(to);
  float lanes[kLanes];
  values.store(lanes);
  for (int i = 0; i < count; ++i) to[i] = lanes[i];
}

/// Folds the upper half onto the lower, four times.
template <class V>
BATON_INLINE float sum_lanes(V values) {
  float lanes[kLanes];
  values.store(lanes);
  BATON_UNROLL
  for (int width = kLanes / 2; width > 0; width /= 2) {
    BATON_UNROLL
    for (int i = 0; i < width; ++i) lanes[i] += lanes[i + width];
  }
  return lanes[0];
}

/// No lane may be NaN.
template <class V>
BATON_INLINE float max_lanes(V values) {
  float lanes[kLanes];
  values.store(lanes);
  BATON_UNROLL
  for (int width = kLanes / 2; width > 0; width /= 2) {
    BATON_UNROLL
    for (int i = 0; i < width; ++i) lanes[i] = lanes[i] > lanes[i + width] ? lanes[i] : lanes[i + width];
  }
  return lanes[0];
}

/// e^x for x <= 0, within 2 units in the last place. It is exactly 1 at 0, 0 below -87, and NaN for NaN.
template <class V>
BATON_INLINE V exp_of(V x) {
  // Adding this rounds to an integer n, and leaves n + 127, the exponent of 2^n, in the lowest bits.
  const V rounder = V::all(0x1.8p23F + 127);
  const V shifted = V::fma(x, V::all(1.44269504F), rounder);
  const V n = shifted - rounder;
  const V r = V::fma(n, V::all(2.12194440e-4F), V::fma(n, V::all(-0.693359375F), x));  // x - n ln 2
  V series = V::all(1.0F / 5040);
  BATON_UNROLL
  for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = V::fma(series, r, V::all(coefficient));
  }
  return V::if_less(x, V::all(-87), V::all(0), series * shifted.to_exponent());
}

/// x / (1 + e^-x), from e^-|x| so that nothing overflows.
template <class V>
BATON_INLINE V silu(V x) {
  const V zero = V::all(0), one = V::all(1);
  const V small = exp_of(V::if_less(x, zero, x, zero - x));
  return x * V::if_less(x, zero, small, one) / (one + small);
}

template <class V>
float maximum(std::span<const float> values) {
  const int count = values.size();
  V most = V::all(kMinusInfinity), other = most;
  int i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    most = V::max(V::load(&values[i]), most);
    other = V::max(V::load(&values[i + kLanes]), other);
  }
  for (; i < count; i += kLanes) most = V::max(load_some<V>(&values[i], count - i, kMinusInfinity), most);
  return max_lanes(V::max(most, other));
}

/// Each lane is summed over kSegment values at a time, so that a long row loses no more than a short one.
template <class V>
float exponentials(std::span<const float> values, float shift, float scale, float* out) {
  const int count = values.size();
  V total = V::all(0);
  for (int first = 0; first < count; first += kSegment) {
    V sum = V::all(0);
    for (int i = first; i < std::min(count, first + kSegment); i += kLanes) {
      const V power =
          exp_of((load_some<V>(&values[i], count - i, kMinusInfinity) - V::all(shift)) * V::all(scale));
      power.store(out + i);
      sum = sum + power;
    }
    total = total + sum;
  }
  return sum_lanes(total);
}

}  // namespace baton::cpu

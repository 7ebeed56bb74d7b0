// Arithmetic across the lanes of a vector.
#pragma once

#include "kernels/cpu/math_inl.h"

namespace baton::cpu {

/// In every lane.
template <class V>
BATON_INLINE V highest_lane(V x) {
  x = V::max(x, x.template swapped<8>());
  x = V::max(x, x.template swapped<4>());
  x = V::max(x, x.template swapped<2>());
  return V::max(x, x.template swapped<1>());
}

/// In every lane.
template <class V>
BATON_INLINE V lane_total(V x) {
  x = x + x.template swapped<8>();
  x = x + x.template swapped<4>();
  x = x + x.template swapped<2>();
  return x + x.template swapped<1>();
}

template <class V>
BATON_INLINE float first_lane(V x) {
  float lanes[kLanes];
  x.store(lanes);
  return lanes[0];
}

template <class V>
BATON_INLINE V lane_numbers() {
  static constexpr float kNumbers[kLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return V::load(kNumbers);
}

}  // namespace baton::cpu

// GELU, in its tanh form.
#pragma once

#include "kernels/cpu/math_inl.h"
#include "kernels/gelu.h"

namespace baton::cpu {

/// (1 + tanh(u)) / 2 is 1 / (1 + e^-2u), which is taken from e^-|2u| so that nothing overflows.
template <class V>
void gelu(const Gelu& op, int row) {
  const V zero = V::all(0), one = V::all(1);
  const V linear = V::all(1.59576912F), cubic = V::all(1.59576912F * 0.044715F);  // 2 sqrt(2 / pi)
  auto* values = op.x.row<float>(row);
  for (int i = 0; i < op.x.cols; i += kLanes) {
    const V x = load_some<V>(values + i, op.x.cols - i), twice_u = x * V::fma(x * x, cubic, linear);
    const V small = exp_of(V::if_less(x, zero, twice_u, zero - twice_u));
    store_some(x * V::if_less(x, zero, small, one) / (one + small), values + i, op.x.cols - i);
  }
}

}  // namespace baton::cpu

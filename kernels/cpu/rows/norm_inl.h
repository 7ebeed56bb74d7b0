// RMS norms.
#pragma once

#include "kernels/cpu/math_inl.h"
#include "kernels/rms_norm.h"

namespace baton::cpu {

/// x and out may be the same.
template <class V>
void rms_norm(const float* x, const float* weight, int dim, float epsilon, float* out) {
  V squares = V::all(0);
  for (int i = 0; i < dim; i += kLanes) {
    const V value = load_some<V>(x + i, dim - i);
    squares = V::fma(value, value, squares);
  }
  const V scale = V::all(1 / std::sqrt(sum_lanes(squares) / static_cast<float>(dim) + epsilon));
  for (int i = 0; i < dim; i += kLanes) {
    store_some(load_some<V>(x + i, dim - i) * scale * load_some<V>(weight + i, dim - i), out + i, dim - i);
  }
}

template <class V>
void add_rms_norm(const AddRmsNorm& op, int row) {
  const int dim = op.out.cols;
  auto* residual = op.residual.row<float>(row);
  if (op.delta) {
    const auto* delta = op.delta.row<float>(row);
    for (int i = 0; i < dim; i += kLanes) {
      store_some(load_some<V>(residual + i, dim - i) + load_some<V>(delta + i, dim - i), residual + i,
                 dim - i);
    }
  }
  rms_norm<V>(residual, op.weight.row<float>(0), dim, op.epsilon, op.out.row<float>(row));
}

}  // namespace baton::cpu

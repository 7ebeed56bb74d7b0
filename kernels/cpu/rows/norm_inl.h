// RMS norms and LayerNorm.
#pragma once

#include "kernels/cpu/math_inl.h"
#include "kernels/layer_norm.h"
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
void add_to(float* x, const float* delta, int dim) {
  for (int i = 0; i < dim; i += kLanes)
    store_some(load_some<V>(x + i, dim - i) + load_some<V>(delta + i, dim - i), x + i, dim - i);
}

template <class V>
void add_rms_norm(const AddRmsNorm& op, int row) {
  const int dim = op.out.cols;
  auto* residual = op.residual.row<float>(row);
  // Every core has read these lines, as the last product's input.
  for (int i = 0; i < dim; i += kLanes) __builtin_prefetch(op.out.row<float>(row) + i, 1);
  if (op.delta) add_to<V>(residual, op.delta.row<float>(row), dim);
  rms_norm<V>(residual, op.weight.row<float>(0), dim, op.epsilon, op.out.row<float>(row));
}

/// The mean is removed before anything is squared, so a large one costs no precision.
template <class V>
void add_layer_norm(const AddLayerNorm& op, int row) {
  const int dim = op.out.cols;
  auto *residual = op.residual.row<float>(row), *out = op.out.row<float>(row);
  if (op.delta) add_to<V>(residual, op.delta.row<float>(row), dim);
  V sums = V::all(0);
  for (int i = 0; i < dim; i += kLanes) sums = sums + load_some<V>(residual + i, dim - i);
  const V mean = V::all(sum_lanes(sums) / static_cast<float>(dim));
  for (int i = 0; i < dim; i += kLanes)
    store_some(load_some<V>(residual + i, dim - i) - mean, out + i, dim - i);
  rms_norm<V>(out, op.weight.row<float>(0), dim, op.epsilon, out);
  add_to<V>(out, op.bias.row<float>(0), dim);
}

}  // namespace baton::cpu

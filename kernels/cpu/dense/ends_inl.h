// The two ends of a product: rounding its inputs, and making outputs of its sums.
#pragma once

#include "kernels/cpu/dense/kernels.h"
#include "kernels/cpu/dense/matmul_inl.h"

namespace baton::cpu {

template <class V>
constexpr bool kCanStream = requires { V::end_streaming(); };

template <class V>
void round_row(const float* from, int count, BFloat16* to, int to_step) {
  if constexpr (V::kBf16Dot) {
    for (int i = 0; i < count; i += kDepth, to += to_step) {
      V::store_rounded(load_some<V>(from + i, count - i), load_some<V>(from + i + kLanes, count - i - kLanes),
                       to);
    }
  }
}

/// Asks for the lines that `finish` will write. A store that has to wait for its line holds up all after it.
template <class V>
BATON_INLINE void fetch_outputs(const Matmul& op, Range rows, Range panels) {
  const int shift = op.weights.gated ? 1 : 0;
  for (int row = rows.begin; row < rows.end; ++row) {
    for (int64_t column = panels.begin >> shift; column < panels.end >> shift; ++column)
      __builtin_prefetch(op.out.row<float>(row) + column * kLanes, 1);
  }
}

/// Adds the biases to the sums, applies the gate, and writes the outputs.
template <class V, bool kGated>
void finish_sums(const Matmul& op, Range rows, Range panels, const float* sums, Write write) {
  constexpr int kStep = kGated ? 2 : 1;
  for (int panel = panels.begin; panel < panels.end; panel += kStep, sums += int64_t{kStep} * kLanes) {
    const int column = panel / kStep * kLanes, count = op.weights.outputs - column;
    const auto bias_in = [&](const Tensor& bias) -> const float* {
      return bias ? bias.row<float>(0) + column : nullptr;
    };
    const float *bias = bias_in(op.bias), *gate_bias = bias_in(op.gate_bias), *row_sums = sums;
    const Tensor out = op.out;
    for (int row = rows.begin; row < rows.end; ++row, row_sums += kSumsStride) {
      V value = V::load(row_sums + (kGated ? kLanes : 0));
      if (!kGated && write == Write::kAdd) value = load_some<V>(out.row<float>(row) + column, count) + value;
      if (bias != nullptr) value = value + load_some<V>(bias, count);
      if constexpr (kGated) {
        V gate = V::load(row_sums);
        if (gate_bias != nullptr) gate = gate + load_some<V>(gate_bias, count);
        value = silu(gate) * value;
      }
      if constexpr (kCanStream<V>) {
        if (write == Write::kStream && count >= kLanes) {
          value.stream(out.row<float>(row) + column);
          continue;
        }
      }
      store_some(value, out.row<float>(row) + column, count);
    }
  }
}

template <class V>
BATON_INLINE void finish(const Matmul& op, Range rows, Range panels, const float* sums,
                         Write write = Write::kPlain) {
  if (op.weights.gated) return finish_sums<V, true>(op, rows, panels, sums, write);
  finish_sums<V, false>(op, rows, panels, sums, write);
}

}  // namespace baton::cpu

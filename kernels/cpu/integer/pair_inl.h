// One pair of panels: reading its levels and writing its outputs.
#pragma once

#include "kernels/cpu/integer/kernels.h"
#include "kernels/cpu/math_inl.h"

namespace baton::cpu::integer {

/// Tiles take signed weights. Without them, 8-bit levels are stored as the vectors take them.
#ifdef BATON_TILES
constexpr int kStoredOffset = 0;
#else
constexpr int kStoredOffset = BATON_BYTES::kOffset;
#endif

template <WeightFormat kFormat, int kOffset>
alignas(16) inline constexpr auto kNibbleLevels = [] {
  std::array<int8_t, 16> levels{};
  for (uint8_t nibble = 0; nibble < 16; ++nibble) levels[nibble] = level_of(kFormat, nibble) + kOffset;
  return levels;
}();

/// Line 2 `index` + kHalf of a step, plus kOffset. Negating a byte keeps an offset of 128.
template <class B, WeightFormat kFormat, int kOffset, int kHalf>
BATON_INLINE B levels_of(const std::byte* step, size_t index) {
  if constexpr (kFormat == WeightFormat::kInt8) {
    const B levels = B::load(step + (2 * index + kHalf) * kLineBytes);
    if constexpr (kOffset != kStoredOffset) return levels.offset();
    return levels;
  } else {
    const B levels =
        B::load(step + index * kLineBytes).template look_up<kHalf>(kNibbleLevels<kFormat, kOffset>.data());
    if constexpr (kFormat == WeightFormat::kInt4) return levels;
    return levels.negated_where(B::load(step + (8 + index / 4) * kLineBytes), index % 4 * 2 + kHalf);
  }
}

/// Writes a step as a tile of levels, plus kOffset.
template <class B, WeightFormat kFormat, int kOffset>
BATON_INLINE void unpack_step(const std::byte* __restrict step, std::byte* __restrict tile) {
  BATON_UNROLL
  for (size_t i = 0; i < kStepLines / 2; ++i) {
    levels_of<B, kFormat, kOffset, 0>(step, i).store(tile + 2 * i * kLineBytes);
    levels_of<B, kFormat, kOffset, 1>(step, i).store(tile + (2 * i + 1) * kLineBytes);
  }
}

/// Scales a row's 32 sums, adds the biases, applies the gate, and writes the outputs.
template <class V, class B>
struct Finisher {
  BATON_INLINE Finisher(const Matmul& op, const Inputs& inputs, int pair)
      : x(inputs), gated(op.weights.gated) {
    const int column = pair * (gated ? kPanelOutputs : kPairSums);
    out = op.out.row<float>(0) + column;
    stride = op.out.stride;
    count = op.weights.outputs - column;
    for (int half = 0; half < 2; ++half) {
      scales[half] = V::load(reinterpret_cast<const float*>(op.weights.data + pair_offset(op.weights, pair)) +
                             int64_t{half} * kPanelOutputs);
      const Tensor& bias = gated && half == 0 ? op.gate_bias : op.bias;
      const int first = gated ? 0 : half * kPanelOutputs;
      biases[half] = bias && first < count ? load_some<V>(bias.row<float>(0) + column + first, count - first)
                                           : V::all(0);
    }
  }

  /// `offset` was added to each weight.
  BATON_INLINE void write(int row, const int32_t* sums, uint32_t offset) const {
    const V scale = V::all(x.scales[row]);
    const auto excess = static_cast<int32_t>(offset * static_cast<uint32_t>(x.sums[row]));
    const V first = B::template floats<V>(sums, excess) * (scale * scales[0]) + biases[0];
    const V second = B::template floats<V>(sums + kPanelOutputs, excess) * (scale * scales[1]) + biases[1];
    float* to = out + row * stride;
    store_some(gated ? silu(first) * second : first, to, count);
    if (!gated && count > kPanelOutputs) store_some(second, to + kPanelOutputs, count - kPanelOutputs);
  }

  /// The outputs' lines are often in another core's cache.
  BATON_INLINE void prefetch(Range rows) const {
    for (int row = rows.begin; row < rows.end; ++row) {
      __builtin_prefetch(out + row * stride, 1);
      if (!gated) __builtin_prefetch(out + row * stride + kPanelOutputs, 1);
    }
  }

  V scales[2], biases[2];
  Inputs x;
  float* out;
  int64_t stride;
  int count;
  bool gated;
};

}  // namespace baton::cpu::integer

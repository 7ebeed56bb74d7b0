// One pair of panels: reading its levels, fetching what follows it, and writing its outputs.
#pragma once

#include "kernels/cpu/integer/layout.h"
#include "kernels/cpu/math_inl.h"

namespace baton::cpu::integer {

template <WeightFormat kFormat>
alignas(16) inline constexpr auto kNibbleLevels = [] {
  std::array<int8_t, 16> levels{};
  for (uint8_t nibble = 0; nibble < 16; ++nibble) levels[nibble] = level_of(kFormat, nibble);
  return levels;
}();

/// Line 2 `index` + kHalf of a step.
template <class B, WeightFormat kFormat, int kHalf>
BATON_INLINE B levels_of(const std::byte* step, int64_t index) {
  if constexpr (kFormat == WeightFormat::kInt8) {
    return B::load(step + (2 * index + kHalf) * kLineBytes);
  } else {
    const B levels =
        B::load(step + index * kLineBytes).template look_up<kHalf>(kNibbleLevels<kFormat>.data());
    if constexpr (kFormat == WeightFormat::kInt4) return levels;
    return levels.negated_where(B::load(step + (8 + index / 4) * kLineBytes), index % 4 * 2 + kHalf);
  }
}

/// Writes a step as a tile of levels, plus B::kOffset if `kAddOffset`.
template <class B, WeightFormat kFormat, bool kAddOffset>
BATON_INLINE void unpack_step(const std::byte* step, std::byte* tile) {
  BATON_UNROLL
  for (int64_t i = 0; i < kStepLines / 2; ++i) {
    const B even = levels_of<B, kFormat, 0>(step, i), odd = levels_of<B, kFormat, 1>(step, i);
    (kAddOffset ? even.offset() : even).store(tile + 2 * i * kLineBytes);
    (kAddOffset ? odd.offset() : odd).store(tile + (2 * i + 1) * kLineBytes);
  }
}

/// Asks for memory in two streams, a panel apart, a little at each step.
template <class B>
struct Prefetcher {
  static constexpr int kAhead = 1024;

  /// Where one pass is all that the weights get, their stream is the whole cost, and is fetched a little
  /// ahead. Otherwise each pass fetches its share of the next pair, so that memory is read all through the
  /// arithmetic.
  Prefetcher(const PackedMatrix& matrix, const std::byte* pair, int passes)
      : apart(panel_bytes(matrix)),
        advance(ceil_div<int64_t>(step_bytes(matrix.format), passes)),
        next(pair + (passes == 1 ? kAhead : 2 * apart)),
        left(passes == 1 ? apart - kAhead : apart) {}

  BATON_INLINE void step() {
    for (owed += advance; owed > 0; owed -= kLineBytes, next += kLineBytes, left -= kLineBytes) {
      const std::byte* first =
          next + (left > 0 ? 0 : apart);  // past its panel, each goes on in the next pair
      __builtin_prefetch(first, 0, 2);
      __builtin_prefetch(first + apart, 0, 2);
    }
  }

  int64_t apart, advance;
  const std::byte* next;
  int64_t left, owed = 0;
};

/// Scales a row's 32 sums, adds the biases, applies the gate, and writes the outputs.
template <class V, class B>
struct Finisher {
  Finisher(const Matmul& op, const Inputs& inputs, int pair) : x(inputs), gated(op.weights.gated) {
    const int column = pair * (gated ? kPanelOutputs : kPairSums);
    out = op.out.row<float>(0) + column;
    stride = op.out.stride;
    count = op.weights.outputs - column;
    for (int half = 0; half < 2; ++half) {
      scales[half] = V::load(
          reinterpret_cast<const float*>(op.weights.data + panel_offset(op.weights, 2 * pair + half)));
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

  V scales[2], biases[2];
  Inputs x;
  float* out;
  int64_t stride;
  int count;
  bool gated;
};

}  // namespace baton::cpu::integer

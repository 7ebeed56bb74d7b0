// The matrix product. Each output is one chain of multiply-adds over its inputs in order, so tiles of any
// shape give the same bits.
#pragma once

#include "kernels/cpu/math_inl.h"

namespace baton::cpu {

inline constexpr int kMaxTilePanels = 4;
inline constexpr int kSumsStride = kMaxTilePanels * kLanes;

/// What a tile multiplies, and the memory that it asks for meanwhile.
template <class X, class W>
struct Tile {
  const X* x;
  int64_t x_stride;
  const W* panels;  // adjacent
  int inputs;
  float* sums;  // 16 columns for each panel
  int64_t sums_stride;
  /// For each panel, one line is prefetched with every two inputs, `prefetch_step` bytes after the last.
  const std::byte* prefetch;
  int prefetch_step;
};

template <class V, int kHalf, int kRows, int kPanels, class W>
BATON_INLINE void add_input(const float* x, int64_t x_stride, const W* group, int64_t panel_stride,
                            V (&sums)[kRows][kPanels]) {
  V weights[kPanels];
  BATON_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const V input = V::all(x[r * x_stride]);
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      if (r == 0) weights[p] = V::template load_half<kHalf>(group + p * panel_stride);
      sums[r][p].add_product(input, weights[p]);
    }
  }
}

template <class V, int kRows, int kPanels, class X, class W>
[[gnu::noinline]] void multiply_tile(const Tile<X, W>& tile) {
  const int64_t panel_stride = panel_size(tile.inputs), x_stride = tile.x_stride;
  const int prefetch_step = tile.prefetch_step;
  constexpr bool kDot = std::is_same_v<X, BFloat16>;  // x is then padded to whole pairs
  V sums[kRows][kPanels];
  BATON_UNROLL
  for (auto& row : sums) {
    BATON_UNROLL
    for (V& sum : row) sum = V::all(0);
  }

  const X* x = tile.x;
  const W* group = tile.panels;
  const std::byte* prefetch = tile.prefetch;
  for (const X* end = x + ((tile.inputs + kDot) & ~1); x != end; x += 2, group += kPairGroup) {
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      __builtin_prefetch(prefetch + p * panel_stride * sizeof(W), 0, 2);
      if constexpr (sizeof(W) == 4) __builtin_prefetch(prefetch + p * panel_stride * sizeof(W) + 64, 0, 2);
    }
    prefetch += prefetch_step;
    if constexpr (kDot) {
      BATON_UNROLL
      for (int r = 0; r < kRows; ++r) {
        BATON_UNROLL
        for (int p = 0; p < kPanels; ++p)
          sums[r][p] = V::dot(x + r * x_stride, group + p * panel_stride, sums[r][p]);
      }
    } else {
      add_input<V, 0>(x, x_stride, group, panel_stride, sums);
      add_input<V, 1>(x + 1, x_stride, group, panel_stride, sums);
    }
  }
  if constexpr (!kDot) {
    if (tile.inputs % 2 != 0) add_input<V, 0>(x, x_stride, group, panel_stride, sums);
  }
  float* const out = tile.sums;
  const int64_t out_stride = tile.sums_stride;
  BATON_UNROLL
  for (int r = 0; r < kRows; ++r) {
    BATON_UNROLL
    for (int64_t p = 0; p < kPanels; ++p) sums[r][p].store(out + r * out_stride + p * kLanes);
  }
}

/// The panels that a tile of `rows` rows takes at once: enough sums to keep the multipliers busy, and few
/// enough to stay in registers. Each panel is also a stream from memory, and four read faster than one.
template <class V>
constexpr int tile_panels(int rows) {
  if (V::kRegisters >= 32 || (V::kRegisters >= 8 && rows == 1)) return kMaxTilePanels;
  return rows <= 2 ? 2 : 1;
}

/// See Path::panel_step.
template <class V>
int panel_step(int rows) {
  return std::max(2, tile_panels<V>(rows));
}

/// Takes kPanels panels at a time, and what is left over in smaller tiles.
template <class V, int kRows, int kPanels, class X, class W>
BATON_INLINE void multiply_panels(int panels, Tile<X, W> tile) {
  for (; panels >= kPanels; panels -= kPanels) {
    multiply_tile<V, kRows, kPanels>(tile);
    tile.panels += kPanels * panel_size(tile.inputs);
    tile.prefetch += kPanels * panel_size(tile.inputs) * sizeof(W);
    tile.sums += int64_t{kPanels} * kLanes;
  }
  if constexpr (kPanels > 1) multiply_panels<V, kRows, kPanels / 2>(panels, tile);
}

/// Up to kTileRows rows by any number of adjacent panels.
template <class V, int kRows = kTileRows, class X, class W>
BATON_INLINE void multiply_rows(int rows, int panels, const Tile<X, W>& tile) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_rows<V, kRows - 1>(rows, panels, tile);
  }
  multiply_panels<V, kRows, tile_panels<V>(kRows)>(panels, tile);
}

/// Adds the biases to a tile's sums, applies the gate, and writes the outputs.
template <class V, bool kGated>
void finish_tile(const Matmul& op, Range rows, Range panels, const float* sums) {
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
      if (bias != nullptr) value = value + load_some<V>(bias, count);
      if constexpr (kGated) {
        V gate = V::load(row_sums);
        if (gate_bias != nullptr) gate = gate + load_some<V>(gate_bias, count);
        value = silu(gate) * value;
      }
      store_some(value, out.row<float>(row) + column, count);
    }
  }
}

/// Full tiles are the fastest, but one of one or two rows leaves the multipliers idle.
constexpr int next_tile_rows(int rows_left) {
  if (rows_left <= kTileRows) return rows_left;
  return rows_left <= kTileRows + 2 ? 4 : kTileRows;
}

/// Weights come from memory once, for the first tile of rows, and from the cache for the others. With one
/// tile that stream is the whole cost, and it is prefetched a little ahead. With more, each tile fetches its
/// share of the next panels, so that memory is read evenly all through the arithmetic.
template <class V, class X, class W>
void matmul_typed(const Matmul& op, Range rows, Range panels) {
  const int tiles = ceil_div(rows.size(), kTileRows), step = panel_step<V>(rows.size());
  const int64_t panel_bytes = panel_size(op.weights.inputs) * sizeof(W), share_bytes = panel_bytes / tiles;
  const int stream_ahead = V::kRegisters < 32 && rows.size() <= 2 ? 512 : 1024;
  alignas(64) float sums[kTileRows * kSumsStride];
  Tile<X, W> tile{.x_stride = op.x.stride,
                  .inputs = op.weights.inputs,
                  .sums = sums,
                  .sums_stride = kSumsStride,
                  .prefetch_step = ceil_div<int>(kPairGroup * sizeof(W), tiles)};
  for (int first = panels.begin; first < panels.end; first += step) {
    const Range group{first, std::min(panels.end, first + step)};
    tile.panels = panel_at<W>(op.weights, first);
    tile.prefetch = reinterpret_cast<const std::byte*>(tile.panels) +
                    (tiles == 1 ? stream_ahead : group.size() * panel_bytes);
    for (int row = rows.begin; row < rows.end; tile.prefetch += share_bytes) {
      const Range taken{row, row + next_tile_rows(rows.end - row)};
      tile.x = op.x.row<X>(row);
      multiply_rows<V>(taken.size(), group.size(), tile);
      (op.weights.gated ? finish_tile<V, true> : finish_tile<V, false>)(op, taken, group, sums);
      row = taken.end;
    }
  }
}

template <class V>
void matmul(const Matmul& op, Range rows, Range panels) {
  using Bf16Input = std::conditional_t<V::kBf16Dot, BFloat16, float>;
  switch (op.weights.dtype) {
    case DType::kBFloat16: return matmul_typed<V, Bf16Input, BFloat16>(op, rows, panels);
    case DType::kFloat16: return matmul_typed<V, float, Float16>(op, rows, panels);
    default: return matmul_typed<V, float, float>(op, rows, panels);
  }
}

template <class V>
void round_row(const float* from, int count, BFloat16* to) {
  for (int i = 0; i < count; ++i) to[i] = narrow<BFloat16>(from[i]);
}

}  // namespace baton::cpu

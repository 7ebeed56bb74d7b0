// A product's innermost loop, in vector registers. Each output is one chain of multiply-adds over its inputs
// in order, so tiles of any shape give the same bits.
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
  float* sums;  // 16 columns for each panel, in rows kSumsStride apart
  /// For each panel, one line is prefetched with every two inputs, `prefetch_step` bytes after the last.
  const std::byte* prefetch;
  int prefetch_step;
  int64_t panel_stride = panel_size(inputs);           // elements
  int64_t prefetch_stride = panel_stride * sizeof(W);  // bytes
  bool resume = false;                                 // goes on from what `sums` holds
};

/// Adds the products of x[kHalf].
template <int kHalf, class V, int kRows, int kPanels, class W>
BATON_INLINE void add_input(const float* x, int64_t x_stride, const W* group, int64_t panel_stride,
                            V (&sums)[kRows][kPanels]) {
  V weights[kPanels];
  BATON_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const V input = V::all(x[r * x_stride + kHalf]);
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      if (r == 0) weights[p] = V::template load_half<kHalf>(group + p * panel_stride);
      sums[r][p].add_product(input, weights[p]);
    }
  }
}

/// Adds the products of two inputs.
template <class V, int kRows, int kPanels, class X, class W>
BATON_INLINE void add_pair(const X* x, int64_t x_stride, const W* group, int64_t panel_stride,
                           V (&sums)[kRows][kPanels]) {
  if constexpr (std::is_same_v<X, BFloat16>) {
    BATON_UNROLL
    for (int r = 0; r < kRows; ++r) {
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p)
        sums[r][p] = V::dot(x + r * x_stride, group + p * panel_stride, sums[r][p]);
    }
  } else {
    add_input<0>(x, x_stride, group, panel_stride, sums);
    add_input<1>(x, x_stride, group, panel_stride, sums);
  }
}

template <class V, int kRows, int kPanels, class X, class W>
BATON_INLINE void open_sums(const Tile<X, W>& tile, V (&sums)[kRows][kPanels]) {
  BATON_UNROLL
  for (auto& row : sums) {
    BATON_UNROLL
    for (V& sum : row) sum = V::all(0);
  }
  if (!tile.resume) return;
  BATON_UNROLL
  for (int64_t r = 0; r < kRows; ++r) {
    BATON_UNROLL
    for (int64_t p = 0; p < kPanels; ++p) sums[r][p] = V::load(tile.sums + r * kSumsStride + p * kLanes);
  }
}

template <class V, int kRows, int kPanels>
BATON_INLINE void store_sums(const V (&sums)[kRows][kPanels], float* to) {
  BATON_UNROLL
  for (int64_t r = 0; r < kRows; ++r) {
    BATON_UNROLL
    for (int64_t p = 0; p < kPanels; ++p) sums[r][p].store(to + r * kSumsStride + p * kLanes);
  }
}

template <class V, int kRows, int kPanels, class X, class W>
[[gnu::noinline]] void multiply_tile(const Tile<X, W>& tile) {
  const int64_t panel_stride = tile.panel_stride, prefetch_stride = tile.prefetch_stride,
                x_stride = tile.x_stride;
  const int prefetch_step = tile.prefetch_step;
  constexpr bool kDot = std::is_same_v<X, BFloat16>;  // x is then padded to whole pairs
  V sums[kRows][kPanels];
  open_sums(tile, sums);
  const X* x = tile.x;
  const W* group = tile.panels;
  const std::byte* prefetch = tile.prefetch;
  for (const X* end = x + ((tile.inputs + kDot) & ~1); x != end; x += 2, group += kPairGroup) {
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      __builtin_prefetch(prefetch + p * prefetch_stride, 0, 2);
      if constexpr (sizeof(W) == 4) __builtin_prefetch(prefetch + p * prefetch_stride + 64, 0, 2);
    }
    prefetch += prefetch_step;
    add_pair(x, x_stride, group, panel_stride, sums);
  }
  if constexpr (!kDot) {
    if (tile.inputs % 2 != 0) add_input<0>(x, x_stride, group, panel_stride, sums);
  }
  store_sums(sums, tile.sums);
}

/// The panels that a tile of `rows` rows takes at once: enough sums to keep the multipliers busy, and few
/// enough to stay in registers. Each panel is also a stream from memory, and four read faster than one.
template <class V>
constexpr int tile_panels(int rows) {
  if (V::kRegisters >= 32 || (V::kRegisters >= 8 && rows == 1)) return kMaxTilePanels;
  return rows <= 2 ? 2 : 1;
}

/// Takes kPanels panels at a time, and what is left over in smaller tiles.
template <class V, int kRows, int kPanels, class X, class W>
BATON_INLINE void multiply_panels(int panels, Tile<X, W> tile) {
  for (; panels >= kPanels; panels -= kPanels) {
    multiply_tile<V, kRows, kPanels>(tile);
    tile.panels += kPanels * tile.panel_stride;
    tile.prefetch += kPanels * tile.prefetch_stride;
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

/// Full tiles are the fastest, but one of one or two rows leaves the multipliers idle.
constexpr int next_tile_rows(int rows_left) {
  if (rows_left <= kTileRows) return rows_left;
  return rows_left <= kTileRows + 2 ? 4 : kTileRows;
}

}  // namespace baton::cpu

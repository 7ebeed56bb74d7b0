// One piece of a product with compact panels, in vector registers: the order of its tiles and panels.
#pragma once

#include "kernels/cpu/dense/one_row_inl.h"

namespace baton::cpu {

/// A full tile leaves too few registers for restoring, and a smaller one waits for its own sums.
inline constexpr int kRestoringRows = kTileRows - 1;

/// The only tile of some rows. It has nothing to prefetch that its readers do not.
template <class V, int kPanels>
BATON_INLINE Bf16Tile<V> only_tile(const Matmul& op, Range rows, const Held<kPanels, 2>& held) {
  return {.x = op.x.row<Bf16Input<V>>(rows.begin),
          .x_stride = op.x.stride,
          .inputs = op.weights.inputs,
          .prefetch = reinterpret_cast<const std::byte*>(held.weights),
          .panel_stride = held.kStride,
          .prefetch_stride = 0};
}

/// One tile of rows by adjacent panels, whose planes are the streams from memory.
template <class V, int kRows>
[[gnu::noinline]] void stream_planes(const Matmul& op, Range rows, Range panels) {
  constexpr int kWidth = group_panels<V>(kRows), kPanels = tile_panels<V>(kRows), kAhead = 4;
  const Panels weights(op.weights, true);
  Held<kPanels, 2> held;
  alignas(kLine) float sums[kRows * kSumsStride];
  PanelLookahead<V> lookahead(weights, panels.begin, kPanels, {0, weights.steps}, kAhead);
  Bf16Tile<V> tile = only_tile<V>(op, rows, held);
  for (int first = panels.begin; first < panels.end; first += kWidth) {
    const Range group{first, std::min(panels.end, first + kWidth)};
    for (int done = 0; done < group.size(); done += kPanels) {
      PanelReader<V> readers[kPanels];
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p) readers[p] = {weights, std::min(first + done + p, group.end - 1), 0};
      tile.sums = sums + int64_t{done} * kLanes;
      restore_and_multiply<V, kRows, decltype(held)>(tile, readers, held.weights, &lookahead);
    }
    finish<V>(op, rows, group, sums);
  }
}

/// One tile of rows by a column of each run.
template <class V, int kRows, int kPanels = Columns::streams_for(kRows)>
[[gnu::noinline]] void stream_columns(const Matmul& op, Range rows, Range columns) {
  const Panels weights(op.weights, true, true);
  const Columns order(op.weights, kRows);
  const int passes = order.width;
  Held<kPanels, 2> held;
  alignas(kLine) float sums[2][kRows * kSumsStride], column_sums[kRows * kSumsStride];
  Bf16Tile<V> tile = only_tile<V>(op, rows, held);
  for (int first = columns.begin; first < columns.end; first += kPanels) {
    if constexpr (kPanels > 2) {
      if (columns.end - first <= 2) return stream_columns<V, kRows, 2>(op, rows, {first, columns.end});
    }
    int panels[kPanels];
    for (int p = 0; p < kPanels; ++p) panels[p] = order.first_panel(std::min(first + p, columns.end - 1));
    for (int p = 0; p < kPanels; ++p) fetch_outputs<V>(op, rows, {panels[p], panels[p] + passes});
    for (int pass = 0; pass < passes; ++pass) {
      std::conditional_t<kRows == 1, UnitReader<V>, PanelReader<V>> readers[kPanels];
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p) readers[p] = {weights, panels[p] + pass};
      tile.sums = sums[pass];
      if constexpr (kRows == 1) {
        multiply_one_row<V>(tile, readers, held.weights);
      } else {
        restore_and_multiply<V, kRows, decltype(held)>(tile, readers, held.weights, nullptr);
      }
    }
    for (int64_t p = 0; p < std::min(kPanels, columns.end - first); ++p) {
      for (int64_t row = 0; row < int64_t{kRows} * kSumsStride; row += kSumsStride) {
        for (int64_t pass = 0; pass < passes; ++pass)
          V::load(sums[pass] + row + p * kLanes).store(column_sums + row + pass * kLanes);
      }
      finish<V>(op, rows, {panels[p], panels[p] + passes}, column_sums);
    }
  }
}

template <class V, int kRows = kTileRows>
BATON_INLINE void stream_compact(const Matmul& op, Range rows, Range panels) {
  if constexpr (kRows > 1) {
    if (rows.size() < kRows) return stream_compact<V, kRows - 1>(op, rows, panels);
  }
  if constexpr (kInterleaved<V>) {
    const int passes = op.weights.gated ? 2 : 1;
    stream_columns<V, kRows>(op, rows, {panels.begin / passes, panels.end / passes});
  } else {
    stream_planes<V, kRows>(op, rows, panels);
  }
}

/// The first tile of a block, by all the panels held.
template <class V>
[[gnu::noinline]] void restore_block(Bf16Tile<V> tile, PanelReader<V>* readers, BFloat16* held) {
  constexpr int kPanels = tile_panels<V>(kRestoringRows);
  constexpr int64_t kStride = HeldBlock<V>::kStride;
  for (int p = 0; p < group_panels<V>(kTileRows); p += kPanels, tile.sums += int64_t{kPanels} * kLanes) {
    PanelReader<V> own[kPanels];  // which can then stay in registers
    std::copy_n(readers + p, kPanels, own);
    restore_and_multiply<V, kRestoringRows, HeldBlock<V>>(tile, own, held + p * kStride, nullptr);
    std::copy_n(own, kPanels, readers + p);
  }
}

/// A later one.
template <class V, int kRows = kTileRows>
BATON_INLINE void multiply_block(int rows, Bf16Tile<V> tile) {
  if constexpr (kRows > 2) {
    if (rows < kRows) return multiply_block<V, kRows - 1>(rows, tile);
  }
  constexpr int kPanels = tile_panels<V>(kRows);
  for (int p = 0; p < group_panels<V>(kTileRows); p += kPanels) {
    multiply_held<V, kRows, kPanels>(tile);
    tile.panels += kPanels * tile.panel_stride;
    tile.prefetch += kPanels * tile.prefetch_stride;
    tile.sums += int64_t{kPanels} * kLanes;
  }
}

/// Several tiles of rows. Those after the first share the prefetching of the next panels.
template <class V>
void block_compact(const Matmul& op, Range rows, Range panels) {
  constexpr int kWidth = group_panels<V>(kTileRows);
  const Panels weights(op.weights, true, kInterleaved<V>);
  HeldBlock<V> held;
  alignas(kLine) float sums[kBandRows * kSumsStride];
  const int others = ceil_div(rows.size() - kRestoringRows, kTileRows);
  // A few wide tiles are best served from the first-level cache, and all others by long runs through x.
  const int slices = ceil_div(weights.steps, kWidth == kMaxTilePanels && others <= 3 ? 4 : held.kSteps);
  Bf16Tile<V> tile{.x_stride = op.x.stride,
                   .panels = held.weights,
                   .prefetch_step = std::min(kLine, ceil_div(3 * kLine / 2, others)),
                   .panel_stride = held.kStride,
                   .prefetch_stride = weights.bytes};
  for (int first = panels.begin; first < panels.end; first += kWidth) {
    const Range group{first, std::min(panels.end, first + kWidth)};
    PanelReader<V> readers[kWidth];
    for (int p = 0; p < kWidth; ++p) readers[p] = {weights, std::min(first + p, group.end - 1), 0};
    tile.prefetch = weights.at<std::byte>(group.end);
    fetch_outputs<V>(op, rows, group);
    for (int slice = 0; slice < slices; ++slice) {
      const Range inputs = even_share(weights.steps, slices, slice) * kDepth;
      tile.inputs = std::min(inputs.end, op.weights.inputs) - inputs.begin;
      tile.resume = slice > 0;
      tile.x = op.x.row<Bf16Input<V>>(rows.begin) + inputs.begin;
      tile.sums = sums;
      restore_block<V>(tile, readers, held.weights);
      for (int row = rows.begin + kRestoringRows; row < rows.end;) {
        const int taken = next_tile_rows(rows.end - row);
        tile.x = op.x.row<Bf16Input<V>>(row) + inputs.begin;
        tile.sums = sums + int64_t{row - rows.begin} * kSumsStride;
        multiply_block<V>(taken, tile);
        tile.prefetch += int64_t{tile.inputs} / kUnitInputs * 2 * tile.prefetch_step;
        row += taken;
      }
    }
    finish<V>(op, rows, group, sums);
  }
}

template <class V>
void matmul_compact(const Matmul& op, Range rows, Range panels) {
  if (rows.size() <= kTileRows) return stream_compact<V>(op, rows, panels);
  block_compact<V>(op, rows, panels);
}

}  // namespace baton::cpu

// One piece of a product, in vector registers: the order of its tiles, and what they prefetch.
#pragma once

#include "kernels/cpu/dense/compact_inl.h"
#include "kernels/cpu/dense/ends_inl.h"

namespace baton::cpu {

template <class V>
using Bf16Input = std::conditional_t<V::kBf16Dot, BFloat16, float>;

/// The panels that stay in the cache while the tiles of rows pass. A gate's lie beside their partners.
template <class V>
constexpr int group_panels(int rows) {
  return std::max(2, tile_panels<V>(rows));
}

/// Weights come from memory once, for the first tile of rows, and from the cache for the others. With one
/// tile that stream is the whole cost, and it is prefetched a little ahead. With more, each tile fetches its
/// share of the next panels, so that memory is read evenly all through the arithmetic.
template <class V, class X, class W>
void matmul_plain(const Matmul& op, Range rows, Range panels) {
  const Panels weights(op.weights, false);
  const int tiles = ceil_div(rows.size(), kTileRows), step = group_panels<V>(rows.size());
  const int stream_ahead = V::kRegisters < 32 && rows.size() <= 2 ? 512 : 1024;
  alignas(kLine) float sums[kTileRows * kSumsStride];
  Tile<X, W> tile{.x_stride = op.x.stride,
                  .inputs = op.weights.inputs,
                  .sums = sums,
                  .sums_stride = kSumsStride,
                  .prefetch_step = ceil_div<int>(kPairGroup * sizeof(W), tiles),
                  .panel_stride = weights.weights()};
  for (int first = panels.begin; first < panels.end; first += step) {
    const Range group{first, std::min(panels.end, first + step)};
    tile.panels = weights.at<W>(first);
    tile.prefetch =
        tiles == 1 ? weights.at<std::byte>(first) + stream_ahead : weights.at<std::byte>(group.end);
    for (int row = rows.begin; row < rows.end; tile.prefetch += weights.bytes / tiles) {
      const Range taken{row, row + next_tile_rows(rows.end - row)};
      tile.x = op.x.row<X>(row);
      multiply_rows<V>(taken.size(), group.size(), tile);
      finish<V>(op, taken, group, sums);
      row = taken.end;
    }
  }
}

/// Without `kBFloat16`, tile registers take the weights of that type.
template <class V, bool kBFloat16>
void matmul(const Matmul& op, Range rows, Range panels) {
  if constexpr (kBFloat16) {
    if (op.weights.dtype == DType::kBFloat16)
      return matmul_plain<V, Bf16Input<V>, BFloat16>(op, rows, panels);
  }
  if (op.weights.dtype == DType::kFloat16) return matmul_plain<V, float, Float16>(op, rows, panels);
  matmul_plain<V, float, float>(op, rows, panels);
}

/// One tile of rows. Restoring a step and multiplying it take short turns, so that memory never idles.
template <class V>
void stream_compact(const Matmul& op, Range rows, Range panels) {
  constexpr int kWidth = kMaxTilePanels, kAhead = 4;
  const Panels weights(op.weights, true);
  alignas(kLine) BFloat16 held[kWidth][kStepWeights];
  alignas(kLine) float sums[kTileRows * kSumsStride];
  PanelLookahead<V> lookahead(weights, panels.begin, kWidth, {0, weights.steps}, kAhead);
  Tile<Bf16Input<V>, BFloat16> tile{.x_stride = op.x.stride,
                                    .panels = held[0],
                                    .sums = sums,
                                    .sums_stride = kSumsStride,
                                    .panel_stride = kStepWeights,
                                    .prefetch_stride = 0};
  for (int first = panels.begin; first < panels.end; first += kWidth) {
    const Range group{first, std::min(panels.end, first + kWidth)};
    PanelReader<V> readers[kWidth];
    for (int p = 0; p < kWidth; ++p) readers[p] = {weights, std::min(first + p, group.end - 1), 0};
    for (int input = 0; input < op.weights.inputs; input += kDepth) {
      for (int p = 0; p < kWidth; ++p) {
        lookahead.template fetch<true>(kStepLines / kWidth);
        readers[p].read(held[p]);
      }
      tile.x = op.x.row<Bf16Input<V>>(rows.begin) + input;
      tile.inputs = std::min(kDepth, op.weights.inputs - input);
      tile.resume = input > 0;
      multiply_rows<V>(rows.size(), group.size(), tile);
    }
    finish<V>(op, rows, group, sums);
  }
}

/// Several tiles of rows. Some steps of each panel are restored into the cache, and every tile
/// multiplies them while it prefetches its share of the next panels.
template <class V>
void block_compact(const Matmul& op, Range rows, Range panels) {
  constexpr int kHeldBytes = 128 << 10, kWidth = group_panels<V>(kTileRows);
  constexpr int kSteps = kHeldBytes / sizeof(BFloat16) / kWidth / kStepWeights;
  constexpr int kStride = (kSteps + 1) * kStepWeights;  // no power of two, which would crowd the cache's sets
  const Panels weights(op.weights, true);
  const int tiles = ceil_div(rows.size(), kTileRows);
  // A few tiles are best served from the first-level cache, and many by long runs through x.
  const int depth = (tiles <= 4 ? kSteps / 8 : kSteps) * kDepth;
  alignas(kLine) BFloat16 held[kWidth][kStride];
  alignas(kLine) float sums[kBandRows * kSumsStride];
  Tile<Bf16Input<V>, BFloat16> tile{.x_stride = op.x.stride,
                                    .panels = held[0],
                                    .sums_stride = kSumsStride,
                                    .prefetch_step = ceil_div(3 * kLine / 4, tiles),
                                    .panel_stride = kStride,
                                    .prefetch_stride = weights.bytes};
  for (int first = panels.begin; first < panels.end; first += kWidth) {
    const Range group{first, std::min(panels.end, first + kWidth)};
    PanelReader<V> readers[kWidth];
    for (int p = 0; p < group.size(); ++p) readers[p] = {weights, first + p, 0};
    tile.prefetch = weights.at<std::byte>(group.end);
    for (int input = 0; input < op.weights.inputs; input += depth) {
      tile.inputs = std::min(depth, op.weights.inputs - input);
      tile.resume = input > 0;
      for (int64_t step = 0; step < ceil_div(tile.inputs, kDepth); ++step) {
        for (int p = 0; p < group.size(); ++p) readers[p].read(held[p] + step * kStepWeights);
      }
      for (int row = rows.begin; row < rows.end;
           tile.prefetch += int64_t{tile.inputs} / 2 * tile.prefetch_step) {
        const int taken = next_tile_rows(rows.end - row);
        tile.x = op.x.row<Bf16Input<V>>(row) + input;
        tile.sums = sums + int64_t{row - rows.begin} * kSumsStride;
        multiply_rows<V>(taken, group.size(), tile);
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

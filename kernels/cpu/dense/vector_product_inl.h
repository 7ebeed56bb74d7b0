// One piece of a product, in vector registers: the order of its tiles, and what they prefetch.
#pragma once

#include "kernels/cpu/dense/compact_inl.h"
#include "kernels/cpu/dense/ends_inl.h"

namespace baton::cpu {

template <class V>
using Bf16Input = std::conditional_t<V::kBf16Dot, BFloat16, float>;

/// Weights come from memory once, for the first tile of rows, and from the cache for the others. With one
/// tile that stream is the whole cost, and it is prefetched a little ahead. With more, each tile fetches its
/// share of the next panels, so that memory is read evenly all through the arithmetic.
template <class V, class X, class W>
void matmul_plain(const Matmul& op, Range rows, Range panels) {
  const Panels weights(op.weights, false);
  const int tiles = ceil_div(rows.size(), kTileRows), step = panel_step<V>(rows.size());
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

/// A few steps of each panel are restored into the first-level cache, and every tile of rows multiplies them.
/// Prefetching is as above; with one tile, restoring and multiplying take short turns, so that memory never
/// idles.
template <class V>
void matmul_compact(const Matmul& op, Range rows, Range panels) {
  constexpr int kHeldSteps = 16, kStepsAhead = 4;
  const Panels weights(op.weights, true);
  const int tiles = ceil_div(rows.size(), kTileRows), width = panel_step<V>(rows.size());
  const int depth = tiles == 1 ? 1 : kHeldSteps / width;
  alignas(kLine) BFloat16 held[kHeldSteps * kStepWeights];
  alignas(kLine) float sums[kBandRows * kSumsStride];
  Tile<Bf16Input<V>, BFloat16> tile{.x_stride = op.x.stride,
                                    .panels = held,
                                    .sums_stride = kSumsStride,
                                    .prefetch = reinterpret_cast<std::byte*>(held),
                                    .prefetch_step = tiles == 1 ? 0 : ceil_div(3 * kLine / 4, tiles),
                                    .panel_stride = depth * kStepWeights,
                                    .prefetch_stride = tiles == 1 ? 0 : weights.bytes};
  for (int first = panels.begin; first < panels.end; first += width) {
    const Range group{first, std::min(panels.end, first + width)};
    PanelReader<V> readers[kMaxTilePanels];
    for (int p = 0; p < group.size(); ++p) readers[p] = {weights, first + p, 0};
    if (tiles > 1) tile.prefetch = weights.at<std::byte>(group.end);
    for (int step = 0; step < weights.steps; step += depth) {
      const int steps = std::min(depth, weights.steps - step);
      const bool wraps = step + kStepsAhead >= weights.steps;
      for (int p = 0; p < group.size(); ++p) {
        for (int line = 0; tiles == 1 && line < kStepLines; ++line) {
          prefetch_unit<V>(weights, (wraps ? group.end : first) + p,
                           (step + kStepsAhead - (wraps ? weights.steps : 0)) * kStepLines + line);
        }
        for (int64_t s = 0; s < steps; ++s) readers[p].read(held + p * tile.panel_stride + s * kStepWeights);
      }
      tile.inputs = std::min(steps * kDepth, op.weights.inputs - step * kDepth);
      tile.resume = step > 0;
      for (int row = rows.begin; row < rows.end; tile.prefetch += steps * kDepth / 2 * tile.prefetch_step) {
        const int taken = next_tile_rows(rows.end - row);
        tile.x = op.x.row<Bf16Input<V>>(row) + step * kDepth;
        tile.sums = sums + (row - rows.begin) * kSumsStride;
        multiply_rows<V>(taken, group.size(), tile);
        row += taken;
      }
    }
    finish<V>(op, rows, group, sums);
  }
}

}  // namespace baton::cpu

// One piece of a product with plain panels, in vector registers: the order of its tiles, and what they
// prefetch.
#pragma once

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

}  // namespace baton::cpu

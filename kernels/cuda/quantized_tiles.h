// The shapes of work that one block of a product with integer weights can take, and the choice among them.
#pragma once

#include <array>

#include "kernels/cuda/quantized_layout.h"

namespace baton::cuda {

/// A warp takes all rows, its share of the columns, and one slice of each unit. So a block turns each code
/// into a level only once, and even a narrow one has work for each of an SM's four schedulers.
struct QuantizedTile {
  int rows, columns;  // of x, and stored rows of the weights
  int units;          // in a stage of the pipeline
  int column_warps;
};

/// Each has as many stages as fit in 96 KB. The first, for decoding a few streams, keeps 40 KB of codes or
/// more in flight; an H100's SM needs about 24 KB.
constexpr std::array<QuantizedTile, 3> kQuantizedTiles{{{8, 32, 4, 1}, {32, 32, 2, 1}, {64, 128, 1, 2}}};

/// With their groups' factors, three stages of the largest would not fit.
constexpr QuantizedTile tile_for(WeightFormat format, int index) {
  return is_grouped(format) && index == 2 ? QuantizedTile{64, 64, 1, 2} : kQuantizedTiles[index];
}

/// An index. The largest does eight times the work of the second in about three times as long.
constexpr int choose_quantized_tile(int rows, int columns, int multiprocessors) {
  const QuantizedTile& largest = kQuantizedTiles[2];
  const int64_t blocks = int64_t{ceil_div(rows, largest.rows)} * ceil_div(columns, largest.columns);
  if (rows > kQuantizedTiles[1].rows && 2 * blocks >= multiprocessors) return 2;
  return rows > kQuantizedTiles[0].rows ? 1 : 0;
}

}  // namespace baton::cuda

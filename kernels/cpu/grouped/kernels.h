// Products with grouped weights, as one instruction set does them.
//
// A run's sum starts from -zero * (the sum of its inputs), and is one chain of multiply-adds of inputs by
// codes. One more multiply-add scales it and adds it to the runs before. Any number of rows does just that.
#pragma once

#include "kernels/cpu/grouped/layout.h"
#include "kernels/cpu/weight_stream.h"

namespace baton::cpu {

namespace grouped {

inline constexpr int kMaxPieceRows = 22 * kTileRows;

/// Some rows by one pair of panels.
struct Piece {
  const Matmul& op;  // whose x is not read
  const Inputs& x;
  Range rows;  // of `x` and op.out; at most kMaxPieceRows
  int pair;
  WeightStream& stream;  // to be advanced by the pair's bytes
};

}  // namespace grouped

struct GroupedKernels {
  /// Makes row `row` of `to` from the matrix's inputs at `x`.
  void (*prepare_input)(const float* x, const PackedMatrix& matrix, const grouped::Inputs& to, int row);
  void (*matmul)(const grouped::Piece& piece);
};

}  // namespace baton::cpu

// Products with integer weights, as one instruction set does them. Their sums are exact, so the instruction
// that makes them may depend on the number of rows.
#pragma once

#include "kernels/cpu/integer/layout.h"
#include "kernels/cpu/weight_stream.h"

namespace baton::cpu {

namespace integer {

/// Some rows by one pair of panels.
struct Piece {
  const Matmul& op;
  const Inputs& x;
  Range rows;  // begins on a multiple of 32
  int pair;
  std::byte* scratch;    // room for a pair in 8 bits, and 4 steps more
  WeightStream& stream;  // to be advanced by the pair's bytes
};

}  // namespace integer

struct IntegerKernels {
  /// How much of the quantised inputs can stay in a core's cache while the weights pass.
  int cached_input_bytes;
  /// `scratch` has room for a padded row.
  void (*quantize_input)(const Matmul& op, int row, const integer::Inputs& to, float* scratch);
  void (*matmul)(const integer::Piece& piece);
};

}  // namespace baton::cpu

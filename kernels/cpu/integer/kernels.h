// Products with integer weights, as one instruction set does them. Their sums are exact, so the instruction
// that makes them may depend on the number of rows.
#pragma once

#include "kernels/cpu/integer/layout.h"

namespace baton::cpu {

struct IntegerKernels {
  /// How much of the quantised inputs can stay in a core's cache while the weights pass.
  int cached_input_bytes;
  /// `scratch` has room for a padded row.
  void (*quantize_input)(const Matmul& op, int row, const integer::Inputs& to, float* scratch);
  /// `rows` begins on a multiple of 32. `scratch` has room for a pair of panels in 8 bits, and 4 tiles more.
  void (*matmul)(const Matmul& op, const integer::Inputs& x, Range rows, int pair, std::byte* scratch);
};

}  // namespace baton::cpu

// Products with floating-point weights, as one instruction set does them.
#pragma once

#include "kernels/matmul.h"

namespace baton::cpu {

struct DenseKernels {
  /// For so many rows, matmul works best on a multiple of this many panels. It is even.
  int (*panel_step)(int rows);
  /// If set, a product with bfloat16 weights takes its x in bfloat16, rounded by this function.
  void (*round_row)(const float* from, int count, BFloat16* to);
  void (*matmul)(const Matmul& op, Range rows, Range panels);
};

}  // namespace baton::cpu

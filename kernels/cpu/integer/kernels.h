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
  WeightStream& stream;  // to be advanced by the pair's bytes, by a kernel that does not prefetch for itself
};

/// All of a few rows, by several pairs that lie far apart. Reading those side by side gives a core's own
/// prefetcher several long streams. On a Zen 3 that is almost half as fast again as a WeightStream.
struct Abreast {
  static constexpr int kMostRows = 4;
  static constexpr int most_pairs(WeightFormat format) { return format == WeightFormat::kInt8 ? 4 : 3; }

  const Matmul& op;
  const Inputs& x;
  int first, apart, count;  // in pairs
};

}  // namespace integer

struct IntegerKernels {
  /// How much of the quantised inputs can stay in a core's cache while the weights pass.
  int cached_input_bytes;
  /// What is added to 8-bit levels as they are packed, 0 or 128.
  int stored_offset;
  /// `scratch` has room for a padded row.
  void (*quantize_input)(const Matmul& op, int row, const integer::Inputs& to, float* scratch);
  void (*matmul)(const integer::Piece& piece);
  /// Optional.
  void (*matmul_abreast)(const integer::Abreast& piece);
};

}  // namespace baton::cpu

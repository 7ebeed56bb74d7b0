// How matrices in the formats of kernels/grouped.h, and the inputs of their products, lie in memory on a CPU.
// It is the same on every path.
//
// After the order, a matrix is whole *pairs*: two *panels* of 16 outputs each, or the gate and the weights
// of 16. A pair is 32 float scales for each group, 32 zeros less 128 for each group (none in FP8), and then
// *lines* of 64 bytes, for each panel in turn. A line holds 8 columns in 4 bits, or 4 columns in 8:
//
//   integers  a 32-bit word for each output, with the first column in its lowest bits
//   FP8       two halves of sixteen 16-bit words; half h has column h in the high bytes and h + 2 in the low
#pragma once

#include <numeric>

#include "kernels/cpu/layout.h"
#include "kernels/grouped.h"

namespace baton::cpu::grouped {

inline constexpr int kLineBytes = 64;
inline constexpr int kPairLanes = 2 * kLanes;
inline constexpr int kChunk = 128;  // columns

constexpr int line_columns(WeightFormat format) { return format == WeightFormat::kGroupInt4 ? 8 : 4; }

/// A code is masked out of its word and left in place, so it is too large by a power of two.
/// x makes up for it.
constexpr float input_factor(WeightFormat format, int column) {
  if (format == WeightFormat::kGroupFp8) return 256;
  const int count = line_columns(format), place = column % count;
  return place == count - 1 ? 1 : 1 / static_cast<float>(1 << place * (32 / count));
}

/// A sum is cut into *runs* of this many columns. None crosses the edge of a group or of a chunk.
constexpr int run_columns(const Grouping& grouping) {
  return group_count(grouping) == 1 ? kChunk : std::gcd(grouping.size, kChunk);
}

/// In bytes.
struct Layout {
  constexpr explicit Layout(const PackedMatrix& matrix)
      : pairs(ceil_div(matrix.outputs, matrix.gated ? kLanes : kPairLanes)),
        first(matrix.grouping.ordered ? matrix.grouping.columns * int64_t{sizeof(int32_t)} : 0),
        zeros(group_count(matrix.grouping) * int64_t{kPairLanes * sizeof(float)}),
        lines(zeros +
              (matrix.format == WeightFormat::kGroupFp8 ? 0 : round_up<int64_t>(zeros / 4, kLineBytes))),
        pair_bytes(lines + matrix.grouping.columns / line_columns(matrix.format) * int64_t{2} * kLineBytes) {}

  constexpr int64_t offset_of(int pair) const { return first + pair * pair_bytes; }

  int pairs;
  int64_t first;         // in the matrix
  int64_t zeros, lines;  // in a pair
  int64_t pair_bytes;
};

/// Rows of x as the columns take them, times input_factor.
struct Inputs {
  float* values = nullptr;  // [chunk][row][kChunk]
  float* sums = nullptr;    // [run][row], of x itself
  int rows = 0;

  /// The floats that a row needs.
  static constexpr int64_t room(const Grouping& grouping) {
    return round_up(grouping.columns, kChunk) + ceil_div(grouping.columns, run_columns(grouping));
  }
  static constexpr Inputs in(float* memory, const Grouping& grouping, int rows) {
    return {memory, memory + int64_t{rows} * round_up(grouping.columns, kChunk), rows};
  }

  constexpr float* at(int row, int column) const {
    return values + (int64_t{column / kChunk} * rows + row) * kChunk + column % kChunk;
  }
  constexpr float* sum_at(int row, int run) const { return sums + int64_t{run} * rows + row; }
};

}  // namespace baton::cpu::grouped

// How integer matrices, and the inputs of their products, lie in memory on a CPU. It is the same on every
// path, except that some store 8-bit levels with an offset (IntegerKernels).
//
// A *line* is 64 bytes: four adjacent inputs for each of 16 outputs, as the dot instructions take them. A
// *step* is 64 inputs of those outputs, which makes 16 lines of levels, or one tile. In 4 and 5 bits, stored
// line i holds lines 2 i and 2 i + 1 in its low and high nibbles; in 5 bits two more follow, with the sign of
// line i in bit i % 8 of line 8 + i / 8.
//
// After the balance, a matrix is whole *pairs*: two *panels* of 16 outputs each, or the gate and the weights
// of 16. A pair is a line of scales for each panel, and then the panels' steps in turn.
#pragma once

#include "kernels/quantized.h"

namespace baton::cpu::integer {

inline constexpr int kLineBytes = 64;
inline constexpr int kStepLines = 16;
inline constexpr int kStepInputs = 64;
inline constexpr int kPanelOutputs = 16;
inline constexpr int kPairSums = 2 * kPanelOutputs;
inline constexpr int64_t kTileBytes = int64_t{kStepLines} * kLineBytes;

constexpr int64_t step_bytes(WeightFormat format) { return kTileBytes * code_bits(format) / 8; }
constexpr int step_count(const PackedMatrix& matrix) { return padded_inputs(matrix) / kStepInputs; }
constexpr int64_t pair_bytes(const PackedMatrix& matrix) {
  return 2 * (kLineBytes + step_count(matrix) * step_bytes(matrix.format));
}
constexpr int pair_count(const PackedMatrix& matrix) {
  return ceil_div(matrix.outputs, matrix.gated ? kPanelOutputs : kPairSums);
}
constexpr int64_t pair_offset(const PackedMatrix& matrix, int pair) {
  return padded_inputs(matrix) * int64_t{sizeof(float)} + pair * pair_bytes(matrix);
}
constexpr const std::byte* first_step(const PackedMatrix& matrix, int pair) {
  return matrix.data + pair_offset(matrix, pair) + 2 * int64_t{kLineBytes};
}

/// Four adjacent levels that were taken out of a row of x', to be multiplied apart. See spills_inl.h.
struct Spill {
  static constexpr int kMostInStep = kStepLines + kStepLines / 2;

  uint32_t line;  // counted through the steps of both panels, and in the first panel
  int8_t levels[4];
};

/// Rows of x', each with a scale of its own, in bands of `height` rows: [band][step][row][64 levels]. A
/// kernel may read on to the end of 32 rows, and drops what it makes of them.
struct Inputs {
  static constexpr int kBandRows = 16;

  int8_t* levels = nullptr;
  float* scales = nullptr;
  int32_t* sums = nullptr;  // of each row's levels
  Spill* spills = nullptr;
  int32_t* spill_counts = nullptr;
  int steps = 0;
  int height = 0;  // kBandRows, or all the rows where they are fewer

  constexpr int64_t step_stride() const { return int64_t{height} * kLineBytes; }
  constexpr int8_t* row(int index) const {
    return levels + index / kBandRows * (steps * kTileBytes) + int64_t{index % kBandRows} * kLineBytes;
  }
  /// The line more keeps the rows' first spills out of each other's sets in a cache.
  constexpr int64_t spill_stride() const {
    return int64_t{steps} * Spill::kMostInStep + kLineBytes / int{sizeof(Spill)};
  }
  constexpr Spill* spills_of(int index) const { return spills + index * spill_stride(); }
};

}  // namespace baton::cpu::integer

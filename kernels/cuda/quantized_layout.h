// How a matrix in one of the integer formats of kernels/quantized.h lies in a GPU's memory: its balance, a
// float scale for each stored row, and then the rows' codes.
//
// A row is made of *units* of 128 inputs, and a unit of four *slices* of 32. Word t of a 16-byte piece of
// codes holds what lane t of every four gives the tensor cores: for each j below 4, the *pair* of inputs 8 j
// + 2 t and the next, of a slice.
//   8 bits   pieces 2 s and 2 s + 1 hold slice s, in bytes of level + 128
//   4 bits   piece s holds slice s, in nibbles
//   5 bits   likewise without the signs. Piece 4 has those: pair j of slice s in bits 15 and 31, less 4 s + j
#pragma once

#include "kernels/cuda/layout.h"

namespace baton::cuda {

constexpr int kSlice = 32, kSlices = 4, kUnit = kSlice * kSlices;

constexpr int unit_pieces(WeightFormat format) {
  return format == WeightFormat::kInt8 ? 8 : format == WeightFormat::kInt5 ? 5 : 4;
}
/// The pieces of a unit that hold a slice. With 4 bits they are the same.
constexpr int first_piece(WeightFormat format, int slice) {
  return format == WeightFormat::kInt8 ? 2 * slice : slice;
}
constexpr int second_piece(WeightFormat format, int slice) {
  return format == WeightFormat::kInt5 ? kSlices
                                       : first_piece(format, slice) + (format == WeightFormat::kInt8);
}

/// In bytes. The balance and the scales are both padded to whole units.
struct QuantizedLayout {
  int units;
  size_t pitch, scales, codes, bytes;

  constexpr explicit QuantizedLayout(const PackedMatrix& matrix)
      : units(ceil_div(matrix.inputs, kUnit)),
        pitch(size_t{16} * unit_pieces(matrix.format) * units),
        scales(sizeof(float) * kUnit * units),
        codes(scales + sizeof(float) * round_up(stored_rows(matrix), kUnit)),
        bytes(codes + stored_rows(matrix) * pitch) {}
};

}  // namespace baton::cuda

// How a matrix in one of the integer formats of kernels/quantized.h lies in a GPU's memory: its balance, a
// float scale for each stored row, and then the rows' codes.
//
// A row is made of *units* of 128 inputs, and a unit of four *slices* of 32. Word t of a 16-byte piece of
// codes holds what lane t of every four gives the tensor cores: for each j below 4, the *pair* of inputs 8 j
// + 2 t and the next, of a slice.
//   8 bits   pieces 2 s and 2 s + 1 hold slice s, in bytes of level + 128
//   4 bits   piece s holds slice s, in nibbles
//   5 bits   likewise without the signs. Piece 4 has those: pair j of slice s in bits 15 and 31, less 4 s + j
//
// A matrix in a format of kernels/grouped.h has its order, its *factors*, and then codes in the same units.
//   8 bits   as above, with the bytes as they come
//   4 bits   piece s holds slice s: pair j in nibbles j and j + 4
// The factors have a row for each group's even stored rows and one for its odd ones, so a gate has its own.
// Such a row holds their float scales, and then a byte for each one's zero.
#pragma once

#include <type_traits>

#include "kernels/cuda/layout.h"
#include "kernels/grouped.h"

namespace baton::cuda {

constexpr int kSlice = 32, kSlices = 4, kUnit = kSlice * kSlices;

static_assert(kSlice == kGroupUnit);

constexpr bool in_bytes(WeightFormat format) {
  return format == WeightFormat::kInt8 || format == WeightFormat::kGroupInt8 ||
         format == WeightFormat::kGroupFp8;
}
constexpr int factor_bytes(WeightFormat format) {
  return sizeof(float) + (format != WeightFormat::kGroupFp8);
}

/// Calls `visit` with std::integral_constant of any format but kExact.
template <WeightFormat kFormat = WeightFormat::kInt8, class Visitor>
void visit_format(WeightFormat format, Visitor&& visit) {
  if constexpr (kFormat != WeightFormat::kGroupFp8) {
    if (format != kFormat)
      return visit_format<WeightFormat{static_cast<uint8_t>(kFormat) + 1}>(format, visit);
  }
  visit(std::integral_constant<WeightFormat, kFormat>());
}

constexpr int unit_pieces(WeightFormat format) {
  return in_bytes(format) ? 8 : format == WeightFormat::kInt5 ? 5 : 4;
}
/// The pieces of a unit that hold a slice. With 4 bits they are the same.
constexpr int first_piece(WeightFormat format, int slice) { return in_bytes(format) ? 2 * slice : slice; }
constexpr int second_piece(WeightFormat format, int slice) {
  return format == WeightFormat::kInt5 ? kSlices : first_piece(format, slice) + in_bytes(format);
}

/// What comes before the codes is padded to whole units, of inputs or of stored rows.
struct QuantizedLayout {
  int units, padded_rows;
  size_t pitch, scales, factor_pitch, codes, bytes;  // in bytes

  constexpr explicit QuantizedLayout(const PackedMatrix& matrix)
      : QuantizedLayout(matrix, is_grouped(matrix.format)) {}

 private:
  constexpr QuantizedLayout(const PackedMatrix& matrix, bool grouped)
      : units(ceil_div(grouped ? matrix.grouping.columns : matrix.inputs, kUnit)),
        padded_rows(round_up(stored_rows(matrix), kUnit)),
        pitch(size_t{16} * unit_pieces(matrix.format) * units),
        scales(grouped && !matrix.grouping.ordered ? 0 : sizeof(float) * kUnit * units),
        factor_pitch(factor_bytes(matrix.format) * padded_rows / 2),
        codes(scales +
              (grouped ? 2 * factor_pitch * group_count(matrix.grouping) : sizeof(float) * padded_rows)),
        bytes(codes + stored_rows(matrix) * pitch) {}
};

}  // namespace baton::cuda

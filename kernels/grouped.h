// The weight formats of checkpoints that come quantised, apart from any device's layout. A row is one code
// for each *column*, and a scale and a zero for each *group* of adjacent columns:
//
//   kGroupInt4, kGroupInt8   weight = (code - zero) * scale     codes and zeros are unsigned, of 4 or 8 bits
//   kGroupFp8                weight = e4m3(code) * scale        zeros are 0, and no code is NaN
//
// Scales for a block, a channel or a whole tensor are spread out to this form while loading.
//
// Columns: column c multiplies input order[c] of x, or input c if the matrix has no order. Where that is -1,
//          or `inputs` or more, it multiplies zero.
//          An input may serve several columns, or none.
// Packing: PackRows has `count` dense rows of each of: `rows`, a byte for each column; `scales` and `zeros`,
//          one for each group. It may start at any output. Scales are finite, of either sign.
// Product: out = the sum over groups of scale * (the sum over its columns of x * (code - zero)), then
//          finished as any Matmul.
//          No weight is ever rounded: code - zero is exact in every type, and scales are applied
//          in float, to sums. x is taken as it is, unless Grouping::coarse_inputs. A device may cut a group's
//          sum, or take the zero out of it, in a way that the format and the Grouping alone decide.
// Embed does not take these formats.
#pragma once

#include "kernels/matmul.h"

namespace baton {

/// Grouping::columns and Grouping::size are multiples of this.
inline constexpr int kGroupUnit = 32;

constexpr bool is_grouped(WeightFormat format) { return format >= WeightFormat::kGroupInt4; }

/// The last may be short.
constexpr int group_count(const Grouping& grouping) { return ceil_div(grouping.columns, grouping.size); }

/// On every device a matrix with an order begins with it: int32 [1, columns]. It is uploaded before the
/// rows, and serves the gate too. Each expert has its own.
inline Tensor order_of(Device& device, const PackedMatrix& matrix) {
  const int columns = matrix.grouping.ordered ? matrix.grouping.columns : 0;
  return {&device, matrix.data, DType::kInt32, 1, columns, columns};
}

/// A sign, 4 bits of exponent and 3 of mantissa. It has subnormals and no infinity, and peaks at 448. Its
/// bits, moved into a float16, give 1/256 of it.
constexpr float widen_e4m3(uint8_t code) {
  return 256 * widen(Float16{static_cast<uint16_t>((code & 0x80) << 8 | (code & 0x7F) << 7)});
}

/// What the scale multiplies.
constexpr float grouped_level(WeightFormat format, uint8_t code, uint8_t zero) {
  return format == WeightFormat::kGroupFp8 ? widen_e4m3(code) : static_cast<float>(code - zero);
}

}  // namespace baton

// The one form that every method's quantised matrices are read in. A row is a float scale for each group, a
// zero for each group, and a code for each input, with the meanings of kernels/grouped.h. Groups are the
// checkpoint's.
#pragma once

#include <vector>

#include "kernels/grouped.h"

namespace baton {

struct CodedRow {
  float* scales;
  uint8_t *zeros, *codes;
};

struct RowCoding {
  WeightFormat format = WeightFormat::kGroupInt4;
  int inputs = 0;
  int groups = 1;
  int group_size = 0;            // adjacent inputs, unless they are scattered
  std::vector<int32_t> scatter;  // each input's group, or nothing
  bool coarse_inputs = false;    // see Grouping

  /// Groups of `size` adjacent inputs; with a size of 0, one group.
  static RowCoding even(WeightFormat format, int inputs, int size) {
    if (size == 0 || size > inputs) size = inputs;
    return {.format = format, .inputs = inputs, .groups = ceil_div(inputs, size), .group_size = size};
  }

  int group_of(int input) const { return scatter.empty() ? input / group_size : scatter[input]; }
  /// The zero of a symmetric range.
  uint8_t middle() const {
    return format == WeightFormat::kGroupInt4 ? 8 : format == WeightFormat::kGroupInt8 ? 128 : 0;
  }

  int64_t row_bytes() const { return round_up<int64_t>(int64_t{5} * groups + inputs, sizeof(float)); }
  CodedRow row(std::byte* rows, int64_t index) const {
    auto* scales = reinterpret_cast<float*>(rows + index * row_bytes());
    auto* zeros = reinterpret_cast<uint8_t*>(scales + groups);
    return {scales, zeros, zeros + groups};
  }
};

}  // namespace baton

// Puts a row of x in the order of a matrix's columns, and sums each run of it.
#pragma once

#include "kernels/cpu/grouped/layout.h"
#include "kernels/cpu/math_inl.h"

namespace baton::cpu::grouped {

template <class V>
void prepare_input(const float* x, const PackedMatrix& matrix, const Inputs& to, int row) {
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = input_factor(matrix.format, i);
  const V factors = V::load(lanes);
  const auto* order = matrix.grouping.ordered ? reinterpret_cast<const uint32_t*>(matrix.data) : nullptr;
  const int columns = matrix.grouping.columns, length = run_columns(matrix.grouping), inputs = matrix.inputs;
  for (int first = 0, run = 0; first < columns; first += length, ++run) {
    float* out = to.at(row, first);
    const int count = std::min(length, columns - first);
    for (int i = 0; order != nullptr && i < count; ++i) {
      const uint32_t input = order[first + i];
      out[i] = input < static_cast<uint32_t>(inputs) ? x[input] : 0;
    }
    V sum = V::all(0);
    for (int i = 0; i < count; i += kLanes) {
      const V values = order != nullptr ? V::load(out + i) : load_some<V>(x + first + i, inputs - first - i);
      sum = sum + values;
      (values * factors).store(out + i);
    }
    *to.sum_at(row, run) = sum_lanes(sum);
  }
}

}  // namespace baton::cpu::grouped

// The memory of a product's quantised inputs.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/cpu/integer/layout.h"

namespace baton::cpu::integer {

struct alignas(kLineBytes) Line {
  std::byte bytes[kLineBytes];
};

template <class T>
T* at_least(std::vector<T>& buffer, size_t size) {
  if (buffer.size() < size) buffer.resize(size);
  return buffer.data();
}

class InputBuffer {
 public:
  /// Room for that many rows, until the next call.
  Inputs inputs_for(int rows, int steps) {
    const size_t lines = round_up<size_t>(rows, 2 * size_t{Inputs::kBandRows}) * (steps + 1);
    Inputs x{.levels = reinterpret_cast<int8_t*>(at_least(levels_, lines)),
             .scales = at_least(scales_, rows),
             .sums = at_least(sums_, rows),
             .spill_counts = at_least(spill_counts_, rows),
             .steps = steps,
             .height = std::min(rows, Inputs::kBandRows)};
    x.spills = at_least(spills_, rows * x.spill_stride());
    return x;
  }

 private:
  std::vector<Line> levels_;
  std::vector<float> scales_;
  std::vector<int32_t> sums_, spill_counts_;
  std::vector<Spill> spills_;
};

}  // namespace baton::cpu::integer

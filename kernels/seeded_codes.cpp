#include "kernels/seeded_codes.h"

#include <cmath>

#include "kernels/noise.h"

namespace baton {

SeededCodes::SeededCodes(uint64_t seed, const PackedMatrix& shape) : shape(shape) {
  const Grouping& grouping = shape.grouping;
  const size_t rows = size_t{shape.gated ? 2U : 1U} * shape.outputs, groups = group_count(grouping);
  const bool floats = shape.format == WeightFormat::kGroupFp8;
  const int range = shape.format == WeightFormat::kGroupInt4 ? 16 : 256;
  auto next = [key = counter_hash(seed, 1), count = uint64_t{0}](int choices) mutable {
    return static_cast<int>(counter_hash(key, count++) % choices);
  };

  for (int column = 0; grouping.ordered && column < grouping.columns; ++column)
    order.push_back(next(shape.inputs + 2) - 1);
  codes.resize(rows * grouping.columns);
  for (uint8_t& code : codes) {
    code = next(range);
    if (floats && (code & 0x7F) == 0x7F) code ^= 1;
  }
  zeros.resize(rows * groups);
  for (uint8_t& zero : zeros) zero = floats ? 0 : grouping.coarse_inputs ? 128 : next(range);
  const float level = floats ? 100 : 0.4F * static_cast<float>(range);
  scales = seeded_values(seed, rows * groups, 1.5F / level / std::sqrt(static_cast<float>(grouping.columns)));
}

PackedMatrix SeededCodes::on(Workbench& bench, std::optional<Range> outputs) const {
  const Range taken = outputs.value_or(Range{0, shape.outputs});
  Device& device = bench.device();
  PackedMatrix matrix = shape;
  matrix.outputs = taken.size();
  matrix.data = bench.zeros(DType::kInt8, 1, static_cast<int>(device.packed_bytes(matrix))).data;
  if (!order.empty()) device.upload(order.data(), order_of(device, matrix));
  const int64_t groups = group_count(shape.grouping);
  // In two turns, of which the second starts on no round number.
  const int middle = std::min(3, taken.size());
  for (int gate = 0; gate <= (shape.gated ? 1 : 0); ++gate) {
    for (const Range some : {Range{middle, taken.size()}, Range{0, middle}}) {
      if (some.empty()) continue;
      const int64_t row = int64_t{gate} * shape.outputs + taken.begin + some.begin;
      device.pack({reinterpret_cast<const std::byte*>(&codes[row * shape.grouping.columns]), some.size(),
                   matrix, some.begin, gate == 1, &scales[row * groups], &zeros[row * groups]});
    }
  }
  return matrix;
}

}  // namespace baton

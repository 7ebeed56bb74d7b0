// The formats of kernels/grouped.h, judged by the plain reference product.
#include "kernels/grouped.h"

#include <cmath>

#include "kernels/seeded_codes.h"
#include "tests/kernels/devices.h"

namespace baton {
namespace {

using test::same_bits;
using Values = std::vector<float>;

BATON_ON_EVERY_DEVICE(GroupedTest);
BATON_ON_EVERY_MODELLED_DEVICE(GroupedModel);

constexpr DType kType = DType::kBFloat16;
constexpr auto kInt4 = WeightFormat::kGroupInt4, kInt8 = WeightFormat::kGroupInt8,
               kFp8 = WeightFormat::kGroupFp8;

// Short last groups, groups that are no power of two, one group of several runs, and more columns than
// inputs.
const PackedMatrix kShapes[] = {{nullptr, kType, 37, 300, false, kInt4, {320, 128}},
                                {nullptr, kType, 20, 70, true, kInt4, {160, 32, true}},
                                {nullptr, kType, 35, 280, true, kInt8, {288, 288}},
                                {nullptr, kType, 70, 200, false, kInt8, {224, 96, true}},
                                {nullptr, kType, 33, 190, false, kFp8, {192, 64}},
                                {nullptr, kType, 17, 131, true, kFp8, {160, 160}},
                                {nullptr, kType, 40, 150, true, kInt8, {160, 160, false, true}}};

Values inputs_for(const PackedMatrix& shape, size_t rows) {
  return rounded(seeded_values(7, rows * shape.inputs), kType);
}

Values some_of(const Values& values, int cols, Range rows, Range columns) {
  Values some;
  for (int64_t row = rows.begin; row < rows.end; ++row)
    some.insert(some.end(), values.begin() + row * cols + columns.begin,
                values.begin() + row * cols + columns.end);
  return some;
}

/// With biases. A last column of out is not the product's, and must stay as it was.
Values product(Device& device, const SeededCodes& codes, const Values& x, std::optional<Range> outputs = {}) {
  const PackedMatrix& shape = codes.shape;
  const Range taken = outputs.value_or(Range{0, shape.outputs});
  const int rows = x.size() / shape.inputs, width = taken.size() + 1;
  const DType type = device.activation_type(kType);
  Workbench bench(device);
  const auto bias = [&](int seed) {
    return bench.floats(DType::kFloat32, 1, some_of(seeded_values(seed, shape.outputs), 0, {0, 1}, taken));
  };
  const Tensor out = bench.floats(type, rows, Values(static_cast<size_t>(rows) * width, 5));
  device.run(Matmul{bench.floats(type, rows, x), codes.on(bench, taken), bias(1),
                    shape.gated ? bias(2) : Tensor(), out.slice_cols({0, taken.size()})});
  const Values all = read_values(out);
  EXPECT_EQ(some_of(all, width, {0, rows}, {width - 1, width}), Values(rows, 5));
  return some_of(all, width, {0, rows}, {0, width - 1});
}

TEST(E4m3, HasTheValuesOfItsDefinition) {
  for (int code = 0; code < 0x7F; ++code) {
    const int exponent = code >> 3, mantissa = code & 7;
    const double value = exponent == 0 ? std::ldexp(mantissa, -9) : std::ldexp(8 + mantissa, exponent - 10);
    EXPECT_EQ(widen_e4m3(code), value);
    EXPECT_EQ(widen_e4m3(code | 0x80), -value);
  }
  EXPECT_EQ(widen_e4m3(0x7E), 448);
}

TEST_P(GroupedTest, AgreesWithTheReference) {
  for (const PackedMatrix& shape : kShapes) {
    const SeededCodes codes(1, shape);
    const Values x = inputs_for(shape, 7);
    // Inputs in 8 bits are off by up to 1/254 of the largest. A GPU rounds a sum before its bias and gate.
    const float slack = shape.grouping.coarse_inputs || on_gpu() ? 0.02F : 2e-5F;
    EXPECT_TRUE(test::agrees(product(*device_, codes, x), product(reference_, codes, x),
                             device_->activation_type(kType), slack))
        << "shape " << &shape - kShapes;
  }
}

TEST_P(GroupedTest, EveryCodeCountsExactly) {
  for (const WeightFormat format : {kInt4, kInt8, kFp8}) {
    SeededCodes codes(1, {nullptr, kType, 32, 32, false, format, {32, 32}});
    for (size_t i = 0; i < codes.codes.size(); ++i) {
      const uint8_t code = (i + i / 256) % (format == kInt4 ? 16 : 256);
      codes.codes[i] = format == kFp8 && code % 128 == 127 ? 0 : code;
    }
    std::ranges::fill(codes.scales, 0.25F);
    Values x(size_t{32} * 32), expected(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = i / 32 == i % 32 ? 1 : 0;
      expected[i] = grouped_level(format, codes.codes[i % 32 * 32 + i / 32], codes.zeros[i % 32]) / 4;
    }
    Workbench bench(*device_);
    const Matmul op{.x = bench.floats(device_->activation_type(kType), 32, x),
                    .weights = codes.on(bench),
                    .out = bench.zeros(DType::kFloat32, 32, 32)};
    device_->run(op);
    EXPECT_EQ(read_values(op.out), expected);
  }
}

TEST_P(GroupedTest, AnOutputHasTheSameBitsInAnyBatchAndAnySlice) {
  const int rows = on_gpu() ? 35 : 140;
  for (const PackedMatrix& shape : kShapes) {
    const SeededCodes codes(2, shape);
    const Values x = inputs_for(shape, rows), all = product(*device_, codes, x);
    for (const int count : on_gpu() ? std::vector{1, 9} : std::vector{1, 2, 3, 4, 5, 7, 8, 15}) {
      const Range some{count + 3, 2 * count + 3}, outputs{count % 4 * 3, shape.outputs - count % 3};
      const Values part =
          product(*device_, codes, some_of(x, shape.inputs, some, {0, shape.inputs}), outputs);
      EXPECT_TRUE(same_bits(part, some_of(all, shape.outputs, some, outputs)))
          << "shape " << &shape - kShapes << ", " << count << " rows";
    }
  }
}

TEST_P(GroupedTest, TakesLittleMoreMemoryThanItsCodes) {
  for (const auto& [format, most] : {std::pair(kInt4, 4.55), {kInt8, 8.55}, {kFp8, 8.55}}) {
    const PackedMatrix matrix{nullptr, kType, 1024, 4096, false, format, {4096, 128, true}};
    EXPECT_LT(8.0 * device_->packed_bytes(matrix) / matrix.outputs / matrix.inputs, most);
  }
}

TEST_P(GroupedModel, HasTheBitsOfItsScalarModel) {
  for (const PackedMatrix& shape : kShapes) {
    const SeededCodes codes(3, shape);
    for (const int rows : {1, 9}) {
      const Values x = inputs_for(shape, rows);
      EXPECT_TRUE(same_bits(product(*device_, codes, x), product(*model_, codes, x)));
    }
  }
}

}  // namespace
}  // namespace baton

// What tests/kernels/grouped_test.cpp cannot ask of every device.
#include <cmath>

#include "kernels/cuda/quantized_tiles.h"
#include "kernels/gpu.h"
#include "kernels/seeded_codes.h"
#include "tests/kernels/devices.h"

namespace baton::test {
namespace {

using Values = std::vector<float>;

class GpuGrouped : public testing::Test {
 protected:
  /// The last rows of a product of `rows`, whose other inputs are zero. Float32 shows any other order of
  /// summation.
  static Values product(Device& device, const SeededCodes& codes, const Values& x, int rows) {
    Workbench bench(device);
    const PackedMatrix& shape = codes.shape;
    const Range last{rows - static_cast<int>(x.size()) / shape.inputs, rows};
    const Matmul op{.x = bench.zeros(device.activation_type(shape.dtype), rows, shape.inputs),
                    .weights = codes.on(bench),
                    .out = bench.zeros(DType::kFloat32, rows, shape.outputs)};
    device.upload(encode_values(x, op.x.dtype).data(), op.x.slice_rows(last));
    device.run(op);
    return read_values(op.out.slice_rows(last));
  }

  std::unique_ptr<Device> gpu_ = open_gpu({});
  ReferenceDevice reference_;
};

// The inputs go round each pipeline more than once, and end inside a stage, a unit and a group.
TEST_F(GpuGrouped, EveryTileGivesTheSameBits) {
  constexpr int kInputs = 3100, kColumns = 3104, kOutputs = 67;
  const int multiprocessors = list_gpus().front().multiprocessors;
  const Values x = rounded(seeded_values(2, size_t{3} * kInputs), DType::kFloat16);
  for (const auto& [format, group] : {std::pair(WeightFormat::kGroupInt4, 128),
                                      {WeightFormat::kGroupInt8, 32},
                                      {WeightFormat::kGroupFp8, 160}}) {
    const SeededCodes codes(1,
                            {nullptr, DType::kFloat16, kOutputs, kInputs, false, format, {kColumns, group}});
    const Values few = product(*gpu_, codes, x, 3);
    EXPECT_LT(distance(few, product(reference_, codes, x, 3)), 2e-5) << group;
    int tile = 0;
    for (const int rows : {20, 32 * multiprocessors + 1}) {
      ASSERT_EQ(cuda::choose_quantized_tile(rows, kOutputs, multiprocessors), ++tile);
      EXPECT_TRUE(same_bits(product(*gpu_, codes, x, rows), few)) << group << ", " << rows << " rows";
    }
  }
}

// Column i alone has a weight, of 1, for output i. So the outputs are the inputs, after their way through
// float16.
TEST_F(GpuGrouped, InputsAreNotRoundedAnywhereInTheRangeOfTheirType) {
  for (const auto& [type, values] : {std::pair(DType::kFloat16, Values{65504, -0x1p-24F, 0x3.FFp-16F}),
                                     {DType::kFloat16, Values{0x1p-24F}},
                                     {DType::kBFloat16, Values{0x1.FEp127F, -0x1.02p95F}},
                                     {DType::kBFloat16, Values{0x1.FEp-100F, -0x1.02p-120F}}}) {
    SeededCodes codes(1, {nullptr, type, 32, 32, false, WeightFormat::kGroupInt4, {32, 32}});
    for (size_t i = 0; i < codes.codes.size(); ++i) codes.codes[i] = 7 + (i / 32 == i % 32);
    codes.zeros.assign(32, 7);
    codes.scales.assign(32, 1);
    Values x = values;
    x.resize(32);
    EXPECT_EQ(product(*gpu_, codes, x, 1), x);
  }
}

}  // namespace
}  // namespace baton::test

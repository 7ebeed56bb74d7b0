// What tests/kernels/quantized_test.cpp cannot ask of every device.
#include "kernels/quantized.h"

#include <cmath>

#include "kernels/cuda/quantized_tiles.h"
#include "kernels/gpu.h"
#include "tests/kernels/devices.h"

namespace baton::test {
namespace {

using Values = std::vector<float>;

constexpr WeightFormat kFormats[] = {WeightFormat::kInt8, WeightFormat::kInt5, WeightFormat::kInt4};

class GpuQuantized : public testing::Test {
 protected:
  /// With float32 outputs, in which any other order of summation shows.
  Matmul product(const PackedMatrix& shape, int rows) {
    const Values weights = seeded_values(1, static_cast<size_t>(shape.outputs) * shape.inputs);
    const Values balance = make_balance(shape);
    Quantizer quantize;
    const PackRows codes =
        quantize({encode_values(weights, shape.dtype).data(), shape.outputs, shape}, balance);
    held_.assign(shape.outputs, Values(balance.size()));
    for (size_t i = 0; i < held_.size(); ++i) {
      restore_row(shape.format,
                  {reinterpret_cast<const uint8_t*>(codes.rows) + i * balance.size(), balance.size()},
                  codes.scales[i], balance.data(), held_[i].data());
    }
    return {.x = bench_.zeros(shape.dtype, rows, shape.inputs),
            .weights = bench_.quantized(shape, weights),
            .out = bench_.zeros(DType::kFloat32, rows, shape.outputs)};
  }

  void set_rows(const Matmul& op, int first, const Values& x) {
    const int rows = x.size() / op.x.cols;
    gpu_->upload(encode_values(x, op.x.dtype).data(), op.x.slice_rows({first, first + rows}));
  }

  /// Against the host's own reading of the codes, but for inputs that are rounded to float16.
  void expect_right(const Matmul& op, int row) const {
    const Values x = read_values(op.x.slice_rows({row, row + 1})),
                 got = read_values(op.out.slice_rows({row, row + 1}));
    for (size_t output = 0; output < got.size(); ++output) {
      double sum = 0, squares = 0;
      for (size_t i = 0; i < x.size(); ++i) {
        sum += double{x[i]} * held_[output][i];
        squares += double{x[i]} * x[i];
      }
      ASSERT_NEAR(got[output], sum, 2 * rounding_error(DType::kFloat16) * std::sqrt(squares))
          << code_bits(op.weights.format) << " bits, row " << row << ", output " << output;
    }
  }

  std::unique_ptr<Device> gpu_ = open_gpu({});
  Workbench bench_{*gpu_};
  std::vector<Values> held_;
};

// The inputs go round each pipeline more than once, and end inside a stage and inside a unit.
TEST_F(GpuQuantized, EveryTileGivesTheSameBits) {
  constexpr int kInputs = 3100, kOutputs = 35;
  const int multiprocessors = list_gpus().front().multiprocessors, rows = 32 * multiprocessors + 1;
  for (const WeightFormat format : kFormats) {
    const Matmul op = product({nullptr, DType::kFloat16, kOutputs, kInputs, false, format}, rows);
    set_rows(op, rows - 20, seeded_values(2, size_t{20} * kInputs));
    int tile = 0;
    Values first;
    for (const int count : {3, 20, rows}) {
      ASSERT_EQ(cuda::choose_quantized_tile(count, kOutputs, multiprocessors), tile++);
      const Range taken{rows - count, rows};
      gpu_->upload(Values(size_t{3} * kOutputs).data(), op.out.slice_rows({rows - 3, rows}));
      gpu_->run(Matmul{op.x.slice_rows(taken), op.weights, {}, {}, op.out.slice_rows(taken)});
      const Values got = read_values(op.out.slice_rows({rows - 3, rows}));
      if (first.empty()) first = got;
      EXPECT_TRUE(same_bits(got, first)) << code_bits(format) << " bits, " << count << " rows";
    }
    expect_right(op, rows - 20);
  }
}

// With the signs of the balance, all 64 values of a block add up in one place.
TEST_F(GpuQuantized, InputsMayLieAnywhereInTheRangeOfTheirType) {
  for (const auto& [type, least, most] :
       {std::tuple{DType::kFloat16, 1e-6F, 65504.0F}, {DType::kBFloat16, 1e-30F, 1e30F}}) {
    const Matmul op = product({nullptr, type, 5, 8300, false, WeightFormat::kInt8}, 3);
    Values aligned = make_balance(op.weights), last_is_large = seeded_values(3, op.x.cols, least);
    aligned.resize(op.x.cols);
    for (float& value : aligned) value = std::copysign(most, value);
    last_is_large.back() = most;
    set_rows(op, 0, seeded_values(2, op.x.cols, least));
    set_rows(op, 1, aligned);
    set_rows(op, 2, last_is_large);
    gpu_->run(op);
    for (const int row : {0, 1, 2}) expect_right(op, row);
  }
}

TEST_F(GpuQuantized, InputsThatOutgrowTheScratchAreTransformedInParts) {
  const int64_t scratch = std::clamp<int64_t>(list_gpus().front().memory >> 29, 16, 160) << 20;
  const int rows = scratch / kMaxQuantizedInputs / 2 + 1;
  const Matmul op =
      product({nullptr, DType::kBFloat16, 2, kMaxQuantizedInputs, false, WeightFormat::kInt4}, rows);
  for (const int row : {0, rows - 1}) set_rows(op, row, seeded_values(row + 2, op.x.cols, row + 1));
  gpu_->run(op);
  for (const int row : {0, rows - 1}) expect_right(op, row);
}

TEST_F(GpuQuantized, AGraphRepeatsAProductOnNewInputs) {
  const Matmul op = product({nullptr, DType::kBFloat16, 24, 96, false, WeightFormat::kInt5}, 1);
  gpu_->run(op);
  const auto graph = gpu_->record([&] { gpu_->run(op); });
  for (const int size : {1, 1000}) {
    set_rows(op, 0, seeded_values(size, op.x.cols, size));
    graph->replay();
    expect_right(op, 0);
  }
}

}  // namespace
}  // namespace baton::test

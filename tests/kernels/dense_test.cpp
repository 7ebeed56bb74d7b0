// The CPU's products with bfloat16 weights: compact panels, and the cuts that only large shapes reach.
#include <gmock/gmock.h>
#include <malloc.h>

#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>
#include <thread>

#include "kernels/rows.h"
#include "tests/kernels/devices.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using test::same_bits;
using Weights = std::vector<BFloat16>;

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment
std::unique_ptr<Device> device_with_bits(const std::string& path, const char* bits) {
  const auto unset = [](const char* name) { ::unsetenv(name); };
  const std::unique_ptr<const char, decltype(unset)> variable("BATON_CPU_WEIGHT_BITS");
  ::setenv(variable.get(), bits, 1);
  return test::make_named_device(path, 2);
}
// NOLINTEND(concurrency-mt-unsafe)

enum class Kind : uint8_t { kNormal, kOutliers, kHalfZeros, kAllZeros, kAllNan, kWide, kAnyBits };
constexpr Kind kEveryKind[] = {Kind::kNormal, Kind::kOutliers, Kind::kHalfZeros, Kind::kAllZeros,
                               Kind::kAllNan, Kind::kWide,     Kind::kAnyBits};

Weights make_weights(Kind kind, int outputs, int inputs, int seed = 1) {
  constexpr float kOutliers[] = {1e30F, -1e-30F, NAN, -INFINITY, 0.0F, -0.0F, 1e-40F, 900};
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, 0.03F);
  Weights weights(static_cast<size_t>(outputs) * inputs);
  for (BFloat16& weight : weights) {
    float value = normal(random);
    if (kind == Kind::kOutliers && random() % 2000 == 0) value = kOutliers[random() % 8];
    if (kind == Kind::kAllZeros || (kind == Kind::kHalfZeros && random() % 2 == 0)) value *= 0;
    if (kind == Kind::kAllNan) value = NAN;
    if (kind == Kind::kWide) value = std::ldexp(value, -static_cast<int>(random() % 130));
    weight = kind == Kind::kAnyBits ? BFloat16{static_cast<uint16_t>(random())} : narrow<BFloat16>(value);
  }
  return weights;
}

std::vector<float> widened(const Weights& weights) {
  std::vector<float> values;
  for (const BFloat16 weight : weights) values.push_back(widen(weight));
  return values;
}

// A matrix that is filled with given bits, any number of times.
class Matrix {
 public:
  Matrix(Device& device, int outputs, int inputs, bool gated = false)
      : device_(device),
        matrix_{nullptr, DType::kBFloat16, outputs, inputs, gated},
        memory_(device.allocate(device.packed_bytes(matrix_), Commit::kOnUse)) {
    matrix_.data = memory_.get();
  }

  void fill(const Weights& weights, Range rows, bool gate = false) {
    const auto* first = reinterpret_cast<const std::byte*>(&weights[int64_t{rows.begin} * matrix_.inputs]);
    device_.pack({first, rows.size(), matrix_, rows.begin, gate});
  }
  Matrix& fill(const Weights& weights) {
    fill(weights, {0, matrix_.outputs});
    if (matrix_.gated) fill({weights.rbegin(), weights.rend()}, {0, matrix_.outputs}, true);
    return *this;
  }

  double bits_a_weight() const {
    return 8.0 * device_.packed_bytes(matrix_) / matrix_.outputs / matrix_.inputs;
  }

  std::vector<float> embedded() const {
    Workbench bench(device_);
    std::vector<int32_t> tokens(matrix_.outputs);
    std::iota(tokens.begin(), tokens.end(), 0);
    const Embed op{bench.ints(1, tokens), matrix_, 0,
                   bench.zeros(DType::kFloat32, matrix_.outputs, matrix_.inputs)};
    device_.run(op);
    return read_values(op.out);
  }

  /// With some rows of a seeded x whose values bfloat16 holds, and a bias.
  std::vector<float> product(Range rows, float bias = 1) const {
    Workbench bench(device_);
    const auto x =
        rounded(seeded_values(1, static_cast<size_t>(rows.end) * matrix_.inputs), DType::kBFloat16);
    const Matmul op{.x = bench.floats(DType::kFloat32, rows.end, x).slice_rows(rows),
                    .weights = matrix_,
                    .bias = bench.floats(DType::kFloat32, 1, seeded_values(2, matrix_.outputs, bias)),
                    .out = bench.zeros(DType::kFloat32, rows.size(), matrix_.outputs)};
    device_.run(op);
    return read_values(op.out);
  }

 private:
  Device& device_;
  PackedMatrix matrix_;
  Buffer memory_;
};

class CompactWeights : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Device> compact_ = device_with_bits(GetParam(), "12"),
                          plain_ = device_with_bits(GetParam(), "16");
};
INSTANTIATE_TEST_SUITE_P(, CompactWeights, testing::ValuesIn(test::device_names()),
                         [](const auto& each) { return each.param; });

// Which NaN an instruction passes on depends on the order of its operands.
std::vector<float> with_one_nan(std::vector<float> values) {
  std::ranges::replace_if(values, [](float value) { return std::isnan(value); }, NAN);
  return values;
}

TEST_P(CompactWeights, AnyWeightsGiveThePlainProduct) {
  for (const auto& [outputs, inputs, gated] : {std::tuple{40, 301, false}, {32, 160, true}, {3, 5, false}}) {
    Matrix compact(*compact_, outputs, inputs, gated), plain(*plain_, outputs, inputs, gated);
    for (const Kind kind : kEveryKind) {
      const Weights weights = make_weights(kind, outputs, inputs);
      compact.fill(weights);
      plain.fill(weights);
      for (const int rows : {1, 2, 4, 7, 35}) {
        EXPECT_TRUE(
            same_bits(with_one_nan(compact.product({0, rows})), with_one_nan(plain.product({0, rows}))))
            << "kind " << static_cast<int>(kind) << ", " << rows << 'x' << inputs << 'x' << outputs;
      }
    }
  }
}

// A few rows may take the panels out of order, and several at once.
TEST_P(CompactWeights, EveryCountOfPanelsAndOfRowsGivesThePlainProduct) {
  constexpr int kInputs = 72;
  for (int panels = 1; panels <= 13; ++panels) {
    for (const bool gated : {false, true}) {
      const int outputs = 16 * panels - 3;
      const Weights weights = make_weights(Kind::kOutliers, outputs, kInputs, panels);
      Matrix compact(*compact_, outputs, kInputs, gated), plain(*plain_, outputs, kInputs, gated);
      compact.fill(weights);
      plain.fill(weights);
      for (const int rows : {1, 2, 15 - panels}) {
        EXPECT_TRUE(
            same_bits(with_one_nan(compact.product({0, rows})), with_one_nan(plain.product({0, rows}))))
            << rows << " rows, " << outputs << " outputs, gated " << gated;
      }
    }
  }
}

TEST_P(CompactWeights, FreeingAMatrixFreesWhatItSpilled) {
  if (::mallinfo2().uordblks == 0) GTEST_SKIP() << "this allocator keeps no count";
  const Weights weights = make_weights(Kind::kAnyBits, 16, 2048);
  const auto spilling = [&] {
    auto matrix = std::make_unique<Matrix>(*compact_, 16, 2048);
    matrix->fill(weights);
    return matrix;
  };
  const auto kept = spilling();
  const size_t before = ::mallinfo2().uordblks;
  spilling();
  EXPECT_LT(::mallinfo2().uordblks, before + weights.size() / 4);  // a spill has half a byte a weight
  EXPECT_TRUE(same_bits(kept->embedded(), widened(weights)));
}

TEST_P(CompactWeights, EveryBitComesBackAndOnlySpilledPanelsTakeMoreRoom) {
  Matrix matrix(*compact_, 32, 960);
  for (const Kind kind : {Kind::kNormal, Kind::kAnyBits, Kind::kOutliers, Kind::kWide, Kind::kHalfZeros,
                          Kind::kAllZeros, Kind::kAllNan}) {
    const Weights weights = make_weights(kind, 32, 960);
    EXPECT_TRUE(same_bits(matrix.fill(weights).embedded(), widened(weights))) << static_cast<int>(kind);
    const bool spills = kind == Kind::kAnyBits || kind == Kind::kWide;
    EXPECT_NEAR(matrix.bits_a_weight(), spills ? 16.05 : 12.05, 0.05) << static_cast<int>(kind);
  }
  EXPECT_EQ(Matrix(*plain_, 32, 960).bits_a_weight(), 16);
}

TEST_P(CompactWeights, AnyNumberOfPatchesFitsOrSpills) {
  Matrix matrix(*compact_, 16, 64);
  Weights weights(size_t{16} * 64, narrow<BFloat16>(1));
  for (size_t patches = 0; patches < 24; ++patches) {
    weights[(patches * 341 + 1023) % weights.size()] = narrow<BFloat16>(patches % 2 == 0 ? 1e20F : -1e-20F);
    ASSERT_TRUE(same_bits(matrix.fill(weights).embedded(), widened(weights))) << patches;
  }
  EXPECT_GT(matrix.bits_a_weight(), 16);
}

TEST_P(CompactWeights, ThreadsMayShareAPanel) {
  constexpr int kOutputs = 50, kInputs = 70;
  Matrix matrix(*compact_, kOutputs, kInputs);
  for (const Kind kind : {Kind::kAnyBits, Kind::kNormal}) {
    const Weights weights = make_weights(kind, kOutputs, kInputs);
    std::vector<std::jthread> threads;
    for (const Range rows : {Range{37, 50}, Range{3, 9}, Range{0, 3}, Range{9, 37}})
      threads.emplace_back([&, rows] { matrix.fill(weights, rows); });
    threads.clear();
    EXPECT_TRUE(same_bits(matrix.embedded(), widened(weights)));
  }
}

// Sums that are cut into slices, and rows that are cut into bands and turns and written past the caches.
TEST_P(CompactWeights, ALargeProductAgreesWithTheReferenceAndWithItsLastRowAlone) {
  ReferenceDevice reference;
  for (const auto& [rows, outputs, inputs] : {std::tuple{35, 19, 5201}, {1061, 400, 5}}) {
    const Weights weights = make_weights(Kind::kNormal, outputs, inputs);
    Matrix matrix(*compact_, outputs, inputs);
    const std::vector<float> whole = matrix.fill(weights).product({0, rows});
    EXPECT_LT(test::distance(whole, Matrix(reference, outputs, inputs).fill(weights).product({0, rows})),
              5e-5);
    EXPECT_TRUE(same_bits(matrix.product({rows - 1, rows}), std::span(whole).last(outputs)));
    EXPECT_TRUE(same_bits(Matrix(*plain_, outputs, inputs).fill(weights).product({0, rows}), whole));
  }
}

TEST(WeightBits, AreTwelveOrSixteen) {
  EXPECT_THAT(test::rejection([] { device_with_bits(test::device_names().front(), "8"); }),
              testing::HasSubstr("BATON_CPU_WEIGHT_BITS is '8'"));
}

BATON_ON_EVERY_MODELLED_DEVICE(DenseModel);

TEST_P(DenseModel, RoundsAndFlushesTinyValuesAsTheInstructionSetDoes) {
  Weights weights = make_weights(Kind::kWide, 48, 96);
  for (size_t i = 0; i < weights.size() / 2; ++i) weights[i].bits &= 0x81FF;  // beside the least normal value
  EXPECT_TRUE(same_bits(Matrix(*device_, 48, 96).fill(weights).product({0, 20}, 0),
                        Matrix(*model_, 48, 96).fill(weights).product({0, 20}, 0)));
}

}  // namespace
}  // namespace baton

// The integer formats, judged by what the theory of quantisation allows and by the plain reference product.
#include "kernels/quantized.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/rows.h"
#include "tests/kernels/devices.h"

namespace baton {
namespace {

using test::same_bits;
using Values = std::vector<float>;

BATON_ON_EVERY_DEVICE(QuantizedTest);
BATON_ON_EVERY_MODELLED_DEVICE(QuantizedModel);

constexpr DType kType = DType::kBFloat16;
constexpr WeightFormat kFormats[] = {WeightFormat::kInt8, WeightFormat::kInt5, WeightFormat::kInt4};

Values normal_values(uint64_t seed, int rows, int cols, float deviation = 1) {
  Values values = seeded_values(seed, static_cast<size_t>(rows) * cols);
  const Values angles = seeded_values(seed + 1000, values.size(), std::numbers::pi_v<float>);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = deviation * std::sqrt(-2 * std::log((1 + values[i]) / 2)) * std::cos(angles[i]);
  return rounded(values, kType);
}

/// The squared error, as a share of the squares of what is expected.
double noise(const Values& got, const Values& expected) {
  double errors = 0, squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(got.at(i) - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return errors / squares;
}

// From Max, "Quantizing for minimum distortion" (1960); and for even steps of 4 deviations over 127.
double least_noise(WeightFormat format) {
  return format == WeightFormat::kInt4 ? 0.009497 : format == WeightFormat::kInt5 ? 0.002499 : 0.000083;
}

double rounding_noise(DType dtype) { return std::pow(rounding_error(dtype), 2) / 4; }

Values part(const Values& matrix, int cols, Range rows, std::optional<Range> columns = {}) {
  const Range taken = columns.value_or(Range{0, cols});
  Values values;
  for (int64_t row = rows.begin; row < rows.end; ++row)
    values.insert(values.end(), matrix.begin() + row * cols + taken.begin,
                  matrix.begin() + row * cols + taken.end);
  return values;
}

/// The weights as the device holds them.
Values held(Device& device, WeightFormat format, int inputs, const Values& weights,
            std::span<const double> energy = {}) {
  Workbench bench(device);
  const PackedMatrix table =
      bench.quantized({.dtype = kType, .inputs = inputs, .format = format}, weights, {}, energy);
  std::vector<int32_t> tokens(table.outputs);
  for (int i = 0; i < table.outputs; ++i) tokens[i] = i + 7;
  const Embed op{bench.ints(1, tokens), table, 7,
                 bench.zeros(device.activation_type(kType), table.outputs, inputs)};
  device.run(op);
  return read_values(op.out);
}

/// Rows that the transform turns into these levels, near enough, under an even balance.
Values with_levels(const Values& levels, int inputs) {
  const Values balance = make_balance({.inputs = inputs});
  std::vector<uint8_t> codes(levels.size());
  std::ranges::transform(levels, codes.begin(), [](float level) { return static_cast<int>(level); });
  Values rows(levels.size());
  for (size_t first = 0; first < rows.size(); first += inputs)
    restore_row(WeightFormat::kInt8, std::span(codes).subspan(first, inputs), 1, balance.data(),
                &rows[first]);
  return rows;
}

struct Layer {
  Layer(int inputs, int outputs, bool gated)
      : inputs(inputs),
        outputs(outputs),
        weights(normal_values(1, outputs, inputs, 1 / std::sqrt(static_cast<float>(inputs)))),
        gate(normal_values(2, gated ? outputs : 0, inputs, 1 / std::sqrt(static_cast<float>(inputs)))),
        bias(normal_values(3, 1, outputs)) {}

  /// A last column of out is not the product's, and must stay as it was.
  Values times(Device& device, WeightFormat format, const Values& x,
               std::optional<Range> columns = {}) const {
    const Range taken = columns.value_or(Range{0, outputs});
    const int rows = x.size() / inputs;
    Workbench bench(device);
    const Values own = part(weights, inputs, taken),
                 own_gate = gate.empty() ? gate : part(gate, inputs, taken);
    const DType type = device.activation_type(kType);
    const Tensor out = bench.floats(type, rows, Values(static_cast<size_t>(rows) * (taken.size() + 1), 5));
    const Tensor biases = bench.floats(DType::kFloat32, 1, part(bias, 1, taken));
    device.run(Matmul{.x = bench.floats(type, rows, x),
                      .weights = format == WeightFormat::kExact
                                     ? bench.matrix(kType, inputs, own, own_gate)
                                     : bench.quantized({.dtype = kType, .inputs = inputs, .format = format},
                                                       own, own_gate, energy),
                      .bias = inputs % 2 == 0 ? biases : Tensor(),
                      .gate_bias = inputs % 2 == 1 && !gate.empty() ? biases : Tensor(),
                      .out = out.slice_cols({0, taken.size()})});
    EXPECT_EQ(read_values(out.slice_cols({taken.size(), taken.size() + 1})), Values(rows, 5));
    return read_values(out.slice_cols({0, taken.size()}));
  }

  int inputs, outputs;
  Values weights, gate, bias;
  std::vector<double> energy;
};

TEST(HadamardTest, MultipliesBySylvestersMatrix) {
  const Values values = seeded_values(1, kHadamardSize), ones(kHadamardSize, 1);
  Values got(kHadamardSize), expected(kHadamardSize);
  HadamardBlock<4> block{};
  block.load(values.data(), ones.data());
  block.transform();
  block.store(got.data());
  for (unsigned i = 0; i < kHadamardSize; ++i) {
    for (unsigned j = 0; j < kHadamardSize; ++j)
      expected[i] += std::popcount(i & j) % 2 == 0 ? values[j] : -values[j];
  }
  EXPECT_LT(test::distance(got, expected), 1e-5);
}

TEST_P(QuantizedTest, HoldsWeightsOfAnyDistributionAsWellAsItsBitsAllow) {
  constexpr int kInputs = 576, kOutputs = 37;
  Values heavy_tailed = normal_values(2, kOutputs, kInputs),
         tiny = normal_values(3, kOutputs, kInputs, 1e-20F);
  for (float& value : heavy_tailed) value *= std::sqrt(std::abs(value));
  for (const Values& weights : {normal_values(1, kOutputs, kInputs), rounded(heavy_tailed, kType), tiny}) {
    for (const WeightFormat format : kFormats) {
      const double found = noise(held(*device_, format, kInputs, weights), weights);
      EXPECT_LT(found, 1.03 * least_noise(format) + rounding_noise(device_->activation_type(kType)))
          << code_bits(format) << " bits";
      EXPECT_GT(found, 0.5 * least_noise(format)) << code_bits(format) << " bits";
    }
  }
}

TEST_P(QuantizedTest, AProductIsThatOfTheWeightsHeldButForTheRoundingOfItsInputs) {
  for (const WeightFormat format : kFormats) {
    for (const auto& [rows, inputs, outputs] : {std::array{1, 64, 33},
                                                {2, 7, 40},
                                                {3, 200, 17},
                                                {7, 129, 64},
                                                {16, 448, 35},
                                                {27, 65, 19},
                                                {70, 330, 47}}) {
      for (const bool gated : {false, true}) {
        Layer layer(inputs, outputs, gated);
        for (const float value : seeded_values(5, inputs)) layer.energy.push_back(1 + value);
        const Values x = normal_values(4, rows, inputs), got = layer.times(*device_, format, x);
        layer.weights = held(*device_, format, inputs, layer.weights, layer.energy);
        if (gated) layer.gate = held(*device_, format, inputs, layer.gate, layer.energy);
        // A CPU rounds inputs to 8 bits. A GPU rounds sums and outputs to 16, as `held` does the weights.
        const double most = (on_gpu() ? 4 * rounding_noise(kType) : 1.2e-4) * (gated ? 2.5 : 1);
        EXPECT_LT(noise(got, layer.times(reference_, WeightFormat::kExact, x)), most)
            << code_bits(format) << " bits, " << rows << 'x' << inputs << 'x' << outputs << ", gated "
            << gated;
      }
    }
  }
}

TEST_P(QuantizedTest, AnOutputHasTheSameBitsInAnyBatchAndAnySlice) {
  const auto one_thread = test::make_named_device(GetParam(), 1);
  constexpr int kRows = 101;
  for (const WeightFormat format : kFormats) {
    for (const Layer& layer : {Layer(330, 75, false), Layer(65, 50, true)}) {
      const Values x = normal_values(4, kRows, layer.inputs), whole = layer.times(*device_, format, x);
      for (const int count : {1, 2, 3, 5, 9, 17, 33}) {
        const Range rows{count, 2 * count}, outputs{count, layer.outputs - count / 3};
        EXPECT_TRUE(same_bits(layer.times(*one_thread, format, part(x, layer.inputs, rows), outputs),
                              part(whole, layer.outputs, rows, outputs)))
            << code_bits(format) << " bits, " << count << " rows";
      }
    }
  }
}

TEST_P(QuantizedTest, ReachesEveryRowOfATallProduct) {
  const Layer layer(20, 9, false);
  const Values x = normal_values(4, 1100, layer.inputs);
  EXPECT_LT(
      noise(layer.times(*device_, WeightFormat::kInt8, x), layer.times(reference_, WeightFormat::kExact, x)),
      1e-4);
}

// After the transform, each level of such a row is 127 or -127, on both sides.
TEST_P(QuantizedTest, TheLargestLevelsDoNotSaturate) {
  Layer layer(1025, 3, false);
  std::ranges::fill(layer.weights, 0);
  Values x(size_t{5} * layer.inputs);
  for (int i = 0; i < layer.inputs; i += kHadamardSize) {
    for (int row = 0; row < 5; ++row) x[row * layer.inputs + i] = row % 2 == 0 ? 1 : -1;
    for (int row = 0; row < 3; ++row) layer.weights[row * layer.inputs + i] = row % 2 == 0 ? 1 : -1;
  }
  for (const WeightFormat format : kFormats)
    EXPECT_LT(noise(layer.times(*device_, format, x), layer.times(reference_, WeightFormat::kExact, x)),
              1e-4);
}

TEST_P(QuantizedTest, ABalanceSavesWhatALargeInputWouldCost) {
  Layer layer(256, 200, false);
  Values x = normal_values(4, 8, layer.inputs);
  for (size_t i = 3; i < x.size(); i += layer.inputs) x[i] *= 64;
  const Values exact = layer.times(reference_, WeightFormat::kExact, x);
  const double plain = noise(layer.times(*device_, WeightFormat::kInt4, x), exact);
  layer.energy.assign(layer.inputs, 0.06);
  layer.energy[3] = 240;
  EXPECT_LT(noise(layer.times(*device_, WeightFormat::kInt4, x), exact), plain / 4);
}

TEST_P(QuantizedTest, ZeroStaysZeroAndWhatIsNoNumberSpoilsOnlyItsOwnRowOrOutput) {
  for (const WeightFormat format : kFormats) {
    Layer layer(65, 4, false);
    Values x = normal_values(4, 6, layer.inputs);
    for (Values* values : {&x, &layer.weights}) {
      std::fill_n(values->begin(), layer.inputs, 0);
      (*values)[layer.inputs + 3] = NAN;
      (*values)[2 * layer.inputs + 64] = INFINITY;
    }
    const Values got = layer.times(*device_, format, x);
    for (size_t i = 0; i < got.size(); ++i) {
      const size_t row = i / 4, output = i % 4;
      const bool spoilt = row == 1 || row == 2 || output == 1 || output == 2;
      EXPECT_EQ(std::isfinite(got[i]), !spoilt) << row << ' ' << output;
      EXPECT_EQ(got[i] == 0, !spoilt && (row == 0 || output == 0)) << row << ' ' << output;
    }
  }
}

TEST_P(QuantizedModel, TheScalarModelHasTheBitsOfEachInstructionSet) {
  const Layer layer(200, 50, true);
  for (const WeightFormat format : kFormats) {
    for (const int rows : {1, 37}) {
      const Values x = normal_values(4, rows, layer.inputs);
      EXPECT_TRUE(same_bits(layer.times(*device_, format, x), layer.times(*model_, format, x)))
          << code_bits(format) << " bits, " << rows << " rows";
    }
  }
}

// AVX2 adds four products in 16 bits. These rows' fours lie on both sides of all that those can hold.
TEST_P(QuantizedModel, SumsAreExactWhateverTheLevels) {
  constexpr int kInputs = 192, kOutputs = 33, kRows = 15;
  Values weights = seeded_values(1, size_t{kOutputs} * kInputs),
         x = seeded_values(2, size_t{kRows} * kInputs);
  for (int i = 0; i < std::ssize(weights); ++i) weights[i] = i < kInputs || weights[i] > -0.5F ? 127 : -127;
  constexpr std::pair<float, float> kCentreAndSpread[kRows] = {
      {0, 127}, {32, 2},   {-32, 2},  {64, 2},   {-64, 2}, {127, 0},  {-127, 0}, {0, 70},
      {20, 60}, {-20, 60}, {32.5, 0}, {64.5, 0}, {90, 37}, {-90, 37}, {0, 3}};
  for (int i = 0; i < std::ssize(x); ++i) {
    const auto [centre, spread] = kCentreAndSpread[i / kInputs];
    x[i] = i % kInputs == 0 ? 127 : centre + spread * x[i];
  }
  Layer layer(kInputs, kOutputs, false);
  layer.weights = rounded(with_levels(weights, kInputs), kType);
  for (const WeightFormat format : kFormats) {
    for (const int rows : {1, 3, kRows}) {
      const Values some = part(with_levels(x, kInputs), kInputs, {0, rows});
      EXPECT_TRUE(same_bits(layer.times(*device_, format, some), layer.times(*model_, format, some)))
          << code_bits(format) << " bits, " << rows << " rows";
    }
  }
}

}  // namespace
}  // namespace baton

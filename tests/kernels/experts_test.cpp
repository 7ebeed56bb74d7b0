#include "kernels/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/quantized.h"
#include "tests/kernels/devices.h"

namespace baton {
namespace {

using test::same_bits;

BATON_ON_EVERY_DEVICE(ExpertsTest);

std::vector<int32_t> read_ints(const Tensor& tensor) {
  std::vector<int32_t> values(static_cast<size_t>(tensor.rows) * tensor.cols);
  if (!values.empty()) tensor.device->download(tensor, values.data());
  return values;
}

// Multiples of 1/64, which every type holds.
std::vector<float> exact_values(uint64_t seed, int rows, int cols) {
  std::vector<float> values = seeded_values(seed, static_cast<size_t>(rows) * cols, 64);
  for (float& value : values) value = std::trunc(value) / 64;
  return values;
}

Tensor unwritten(Workbench& bench, DType dtype, int rows, int cols) {
  return bench.floats(dtype, rows, std::vector<float>(static_cast<size_t>(rows) * cols, NAN));
}

Tensor row_of(const Tensor& tensor, int row) { return tensor.slice_rows({row, row + 1}); }

struct Router {
  int hidden, experts, k;
  bool normalize = false;
  float least_sum = 0;
  std::vector<float> bias;
  std::vector<float> weights =
      seeded_values(2, static_cast<size_t>(experts) * hidden, 3 / std::sqrt(1.F * hidden));

  Routes route(Workbench& bench, const Tensor& x) const {
    const Routes routes{bench.zeros(DType::kInt32, x.rows, k), bench.zeros(DType::kFloat32, x.rows, k),
                        bench.zeros(DType::kInt32, x.rows, k), bench.zeros(DType::kInt32, 1, x.rows * k),
                        bench.ints(1, std::vector(experts + 1, -1))};
    bench.device().run(RouteTokens{x, bench.matrix(DType::kFloat32, hidden, weights),
                                   bias.empty() ? Tensor() : bench.floats(DType::kFloat32, 1, bias),
                                   normalize, least_sum, bench.zeros(DType::kFloat32, x.rows, experts),
                                   routes});
    return routes;
  }

  // The definition, in double precision.
  void append_expected(const float* x, std::vector<int32_t>& choices, std::vector<float>& factors) const {
    std::vector<double> p;
    for (auto row = weights.begin(); row != weights.end(); row += hidden)
      p.push_back(std::exp(std::inner_product(row, row + hidden, x, 0.0)));
    const double total = std::reduce(p.begin(), p.end());
    std::vector<int32_t> order(experts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(),
                      [&](int e) { return std::pair(p[e] / total + (bias.empty() ? 0 : bias[e]), -e); });
    order.resize(k);
    double sum = 0;
    for (const int expert : order) sum += p[expert] / total;
    for (const int expert : order) {
      choices.push_back(expert);
      factors.push_back(p[expert] / total / (normalize ? std::max<double>(sum, least_sum) : 1));
    }
  }
};

void expect_numbered(const Routes& routes) {
  const std::vector<int32_t> choices = read_ints(routes.choices);
  std::vector<int32_t> visits(choices.size()), sources, starts{0};
  for (int expert = 0; expert + 1 < routes.starts.cols; ++expert) {
    for (size_t i = 0; i < choices.size(); ++i) {
      if (choices[i] != expert) continue;
      visits[i] = static_cast<int32_t>(sources.size());
      sources.push_back(static_cast<int32_t>(i / routes.choices.cols));
    }
    starts.push_back(static_cast<int32_t>(sources.size()));
  }
  EXPECT_EQ(read_ints(routes.visits), visits);
  EXPECT_EQ(read_ints(routes.sources), sources);
  EXPECT_EQ(read_ints(routes.starts), starts);
}

TEST_P(ExpertsTest, RowsChooseTheirLikeliestExpertsWhateverIsBesideThem) {
  constexpr int kRows = 13;
  for (const Router& router : {Router{40, 1, 1}, Router{33, 7, 7, true}, Router{64, 130, 8, true},
                               Router{48, 37, 3, true, 0.4F, seeded_values(3, 37, 0.05F)}}) {
    SCOPED_TRACE(router.experts);
    Workbench bench(*device_);
    const std::vector<float> values = exact_values(1, kRows, router.hidden);
    const Tensor x = bench.floats(test::activation_types(*device_).back(), kRows, values);
    std::vector<int32_t> choices;
    std::vector<float> weights;
    for (size_t at = 0; at < values.size(); at += router.hidden)
      router.append_expected(&values[at], choices, weights);

    const Routes routes = router.route(bench, x), alone = router.route(bench, row_of(x, 9));
    EXPECT_EQ(read_ints(routes.choices), choices);
    EXPECT_LT(test::distance(read_values(routes.weights), weights), 2e-6);
    expect_numbered(routes);
    EXPECT_TRUE(same_bits(read_values(alone.weights), read_values(row_of(routes.weights, 9))));
  }
}

TEST_P(ExpertsTest, TiesAndRowsOfNaNGoToTheLowestIds) {
  Workbench bench(*device_);
  std::vector<float> values(48);
  values[16] = NAN;
  values[32] = INFINITY;
  const Routes routes =
      Router{16, 40, 3}.route(bench, bench.floats(test::activation_types(*device_).back(), 3, values));
  EXPECT_EQ(read_ints(routes.choices), std::vector({0, 1, 2, 0, 1, 2, 0, 1, 2}));
  expect_numbered(routes);
}

// A layer's matrices, copied to lie evenly apart.
class Stack {
 public:
  Stack(Workbench& bench, PackedMatrix shape, int experts) {
    Device& device = bench.device();
    all.first = shape;
    all.stride = round_up<int64_t>(device.packed_bytes(shape), 256);
    all.held = {0, experts};
    memory_ = device.allocate(all.stride * experts, Commit::kNow);
    all.first.data = memory_.get();
    for (int expert = 0; expert < experts; ++expert) {
      const PackedMatrix matrix = all.of(expert);
      const size_t count = static_cast<size_t>(shape.outputs) * shape.inputs;
      const bool exact = shape.format == WeightFormat::kExact;
      const std::vector<float> balance = make_balance(matrix, std::vector(shape.inputs / 2, 1.0 + expert));
      if (!exact) device.upload(balance.data(), balance_of(device, matrix));
      for (int gate = 0; gate <= int{shape.gated}; ++gate) {
        const auto bytes = encode_values(seeded_values(10 + 2 * expert + gate, count, 0.2F), shape.dtype);
        const PackRows rows{bytes.data(), shape.outputs, matrix, 0, gate == 1};
        device.pack(exact ? rows : Quantizer()(rows, balance));
      }
    }
  }

  ExpertMatrices only(Range held) const { return {all.of(held.begin), all.stride, held}; }

  ExpertMatrices all;

 private:
  Buffer memory_;
};

// Checks all the visits of `rows` rows against plain products, and then a rank's experts, and one row alone.
void check_products(Device& device, const PackedMatrix& shape, int rows, const Router& router) {
  SCOPED_TRACE(testing::Message() << name_of(shape.dtype) << ", format " << static_cast<int>(shape.format)
                                  << ", gated " << shape.gated);
  Workbench bench(device);
  const DType type = device.activation_type(shape.dtype);
  const Stack stack(bench, shape, router.experts);
  const Tensor tokens = bench.floats(type, rows, exact_values(1, rows, router.hidden));
  const Routes routes = router.route(bench, tokens);
  const int visits = rows * router.k, x_rows = shape.gated ? rows : visits;
  const Tensor x = bench.floats(type, x_rows, exact_values(4, x_rows, shape.inputs));
  const Tensor out = unwritten(bench, type, visits, shape.outputs);
  device.run(ExpertMatmul{x, shape.gated, stack.all, routes, out});

  const std::vector<int32_t> starts = read_ints(routes.starts), sources = read_ints(routes.sources);
  for (int expert = 0; expert < router.experts; ++expert) {
    const Tensor plain = bench.zeros(type, x_rows, shape.outputs);
    device.run(Matmul{.x = x, .weights = stack.all.of(expert), .out = plain});
    for (int visit = starts[expert]; visit < starts[expert + 1]; ++visit) {
      const auto got = read_values(row_of(out, visit)),
                 wanted = read_values(row_of(plain, shape.gated ? sources[visit] : visit));
      // A GPU may leave plain products to cuBLAS.
      ASSERT_TRUE(device.own_memory() ? test::distance(got, wanted) < 0.05 : same_bits(got, wanted)) << visit;
    }
  }

  const Tensor part = unwritten(bench, type, visits, shape.outputs + 8);
  const Range held{1, router.experts - 1}, own{starts[held.begin], starts[held.end]};
  device.run(ExpertMatmul{x, shape.gated, stack.only(held), routes, part.slice_cols({0, shape.outputs})});
  EXPECT_TRUE(same_bits(read_values(part.slice_rows(own).slice_cols({0, shape.outputs})),
                        read_values(out.slice_rows(own))));
  EXPECT_EQ(std::ranges::count_if(read_values(part), [](float value) { return !std::isnan(value); }),
            own.size() * shape.outputs);

  if (!shape.gated) return;
  const Routes alone = router.route(bench, row_of(tokens, 2));
  const Tensor few = unwritten(bench, type, router.k, shape.outputs);
  device.run(ExpertMatmul{row_of(x, 2), true, stack.all, alone, few});
  const std::vector<int32_t> here = read_ints(alone.visits), there = read_ints(row_of(routes.visits, 2));
  for (int j = 0; j < router.k; ++j)
    EXPECT_TRUE(same_bits(read_values(row_of(few, here[j])), read_values(row_of(out, there[j]))));
}

TEST_P(ExpertsTest, AVisitIsItsExpertsProductInEveryFormat) {
  for (const bool gated : {false, true}) {
    PackedMatrix shape{.outputs = gated ? 75 : 141, .inputs = 72, .gated = gated};
    for (const DType dtype : test::weight_types(*device_)) {
      shape.dtype = dtype;
      check_products(*device_, shape, 7, {24, 4, 2});
    }
    for (const WeightFormat format :
         {WeightFormat::kInt8, gated ? WeightFormat::kInt4 : WeightFormat::kInt5}) {
      shape.format = format;
      check_products(*device_, shape, 7, {24, 4, 2});
    }
  }
}

TEST_P(ExpertsTest, OneExpertMayGetHundredsOfRowsAndAnotherNone) {
  const Router router{16, 4, 2, false, 0, {0, 1, -1, 0}};
  check_products(*device_, {.dtype = DType::kBFloat16, .outputs = 20, .inputs = 32, .gated = true}, 201,
                 router);
}

TEST_P(ExpertsTest, OutputsAreWeightedAndAddedToTheSharedOne) {
  constexpr int kRows = 6, kCols = 45, kChosen = 3;
  const Router router{24, 5, kChosen, true};
  for (const DType type : test::activation_types(*device_)) {
    Workbench bench(*device_);
    const Routes routes =
        router.route(bench, bench.floats(type, kRows, exact_values(1, kRows, router.hidden)));
    const std::vector<float> outputs = exact_values(5, kRows * kChosen, kCols),
                             extra = exact_values(6, kRows, kCols);
    const Tensor x = bench.floats(type, kRows * kChosen, outputs), shared = bench.floats(type, kRows, extra);
    const std::vector<int32_t> choices = read_ints(routes.choices), visits = read_ints(routes.visits);
    const std::vector<float> weights = read_values(routes.weights);
    for (const bool all : {true, false}) {
      const Range experts = all ? Range{0, 5} : Range{1, 3}, some{17, 40};
      std::vector<float> expected = all ? extra : std::vector<float>(extra.size());
      for (size_t i = 0; i < choices.size(); ++i) {
        for (int col = 0; experts.contains(choices[i]) && col < kCols; ++col)
          expected[i / kChosen * kCols + col] += weights[i] * outputs[visits[i] * kCols + col];
      }
      const Tensor out = unwritten(bench, type, kRows, kCols),
                   part = unwritten(bench, type, kRows, some.size());
      device_->run(CombineExperts{x, routes, experts, all ? shared : Tensor(), out});
      device_->run(CombineExperts{x.slice_cols(some), routes, experts,
                                  all ? shared.slice_cols(some) : Tensor(), part});
      EXPECT_TRUE(test::agrees(read_values(out), expected, type, 1e-6F));
      EXPECT_TRUE(same_bits(read_values(part), read_values(out.slice_cols(some))));
    }
  }
}

}  // namespace
}  // namespace baton

// What tests/kernels/experts_test.cpp cannot ask of every device: tiles, the scratch, graphs and sizes.
#include "kernels/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/gpu.h"
#include "kernels/seeded_codes.h"
#include "tests/kernels/devices.h"

namespace baton::test {
namespace {

using Ints = std::vector<int32_t>;
using Values = std::vector<float>;

constexpr DType kType = DType::kBFloat16;

Ints read_ints(const Tensor& tensor) {
  Ints values(static_cast<size_t>(tensor.rows) * tensor.cols);
  tensor.device->download(tensor, values.data());
  return values;
}

class GpuExperts : public testing::Test {
 protected:
  Tensor random(int rows, int cols, DType type = kType) {
    return bench_.floats(type, rows, seeded_values(++seed_, static_cast<size_t>(rows) * cols));
  }

  /// Each has weights, and a balance or an order, of its own.
  ExpertMatrices experts(PackedMatrix shape, Range held) {
    const int stride = round_up<int>(gpu_->packed_bytes(shape), 256);
    const Tensor memory = bench_.zeros(DType::kInt8, held.size(), stride);
    std::vector<std::byte> bytes(gpu_->packed_bytes(shape));
    for (int i = 0; i < held.size(); ++i) {
      const Values values = seeded_values(++seed_, static_cast<size_t>(shape.outputs) * shape.inputs);
      std::vector<double> energy(shape.inputs, 1);
      energy[i % shape.inputs] = 30;
      const PackedMatrix own = is_grouped(shape.format) ? SeededCodes(seed_, shape).on(bench_)
                               : shape.format == WeightFormat::kExact
                                   ? bench_.matrix(shape.dtype, shape.inputs, values)
                                   : bench_.quantized(shape, values, {}, energy);
      Tensor place = memory.slice_rows({i, i + 1}).slice_cols({0, static_cast<int>(bytes.size())}),
             from = place;
      from.data = own.data;
      gpu_->download(from, bytes.data());
      gpu_->upload(bytes.data(), place);
    }
    shape.data = memory.data;
    return {shape, memory.stride, held};
  }

  /// Expert e gets sizes[e] visits, from the rows of x in turn. Float32 outputs show any other order of
  /// summation.
  ExpertMatmul product(const Tensor& x, const ExpertMatrices& weights, const Ints& sizes) {
    Ints starts(sizes.size() + 1);
    std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
    Ints sources(starts.back());
    for (int visit = 0; visit < starts.back(); ++visit) sources[visit] = (3 * visit + 1) % x.rows;
    return {x,
            true,
            weights,
            {.choices = bench_.zeros(DType::kInt32, starts.back(), 1),
             .sources = bench_.ints(1, sources),
             .starts = bench_.ints(1, starts)},
            bench_.zeros(DType::kFloat32, starts.back(), weights.first.outputs)};
  }

  /// A visit to an expert that is not held must have left its zeros.
  void expect_bits_of_plain_products(const ExpertMatmul& op) {
    const Ints starts = read_ints(op.routes.starts), sources = read_ints(op.routes.sources);
    const size_t cols = op.out.cols;
    Values expected(sources.size() * cols);
    const Tensor plain = bench_.zeros(DType::kFloat32, op.x.rows, op.out.cols);
    for (int expert = op.weights.held.begin; expert < op.weights.held.end; ++expert) {
      if (starts[expert] == starts[expert + 1]) continue;
      gpu_->run(Matmul{.x = op.x, .weights = op.weights.of(expert), .out = plain});
      const Values all = read_values(plain);
      for (int visit = starts[expert]; visit < starts[expert + 1]; ++visit)
        std::copy_n(&all[sources[visit] * cols], cols, &expected[visit * cols]);
    }
    EXPECT_TRUE(same_bits(read_values(op.out), expected))
        << "format " << static_cast<int>(op.weights.first.format) << ", " << sources.size() << " visits";
  }

  std::unique_ptr<Device> gpu_ = open_gpu({});
  Workbench bench_{*gpu_};
  uint64_t seed_ = 0;
};

const PackedMatrix kShapes[] = {{nullptr, kType, 35, 40},
                                {nullptr, kType, 35, 40, false, WeightFormat::kInt5},
                                {nullptr, kType, 35, 40, false, WeightFormat::kGroupInt4, {64, 32, true}},
                                {nullptr, kType, 19, 40, true, WeightFormat::kGroupFp8, {64, 64}}};

// With more experts than a warp has lanes. Sizes lie on both sides of the tiles' heights.
TEST_F(GpuExperts, BlocksFindTheirExpertAmongManyThatAreIdleOrElsewhere) {
  Ints sizes(75);
  for (const auto& [expert, size] :
       {std::pair(1, 5), {2, 1}, {3, 16}, {4, 17}, {40, 8}, {41, 9}, {71, 33}, {72, 2}})
    sizes[expert] = size;
  for (const PackedMatrix& shape : kShapes) {
    const ExpertMatmul op = product(random(5, shape.inputs), experts(shape, {2, 72}), sizes);
    gpu_->run(op);
    expect_bits_of_plain_products(op);
  }
}

TEST_F(GpuExperts, TallerTilesGiveTheSameBits) {
  const int tall = 16 * list_gpus().front().multiprocessors;
  for (const PackedMatrix& shape : kShapes) {
    const ExpertMatrices weights = experts(shape, {0, 3});
    for (const Ints& sizes : {Ints{20, 33, 1}, Ints{65, 3 * tall + 1, 3 * tall}}) {
      const ExpertMatmul op = product(random(7, shape.inputs), weights, sizes);
      gpu_->run(op);
      expect_bits_of_plain_products(op);
    }
  }
}

// Rows that are not aligned pass through the scratch, as all do on their way to quantised weights.
TEST_F(GpuExperts, VisitsThatOutgrowTheScratchAreTakenInParts) {
  constexpr int kInputs = 131072;
  const int fitting = (std::clamp<int64_t>(list_gpus().front().memory >> 29, 16, 160) << 20) / kInputs / 2;
  const Tensor x = random(2, kInputs + 1).slice_cols({1, kInputs + 1});
  for (const PackedMatrix& shape :
       {PackedMatrix{nullptr, kType, 1, kInputs},
        {nullptr, kType, 1, kInputs, false, WeightFormat::kGroupInt4, {kInputs, 96}}}) {
    const ExpertMatmul op = product(x, experts(shape, {1, 3}), {fitting - 3, 5, 1});
    gpu_->run(op);
    expect_bits_of_plain_products(op);
  }
}

TEST_F(GpuExperts, AGraphFollowsNewChoices) {
  constexpr int kRows = 3, kChosen = 2, kExperts = 6;
  const Tensor x = random(kRows, 40);
  const Routes routes{
      bench_.zeros(DType::kInt32, kRows, kChosen), bench_.zeros(DType::kFloat32, kRows, kChosen),
      bench_.zeros(DType::kInt32, kRows, kChosen), bench_.zeros(DType::kInt32, 1, kRows * kChosen),
      bench_.zeros(DType::kInt32, 1, kExperts + 1)};
  const RouteTokens route{
      .x = x,
      .router = bench_.matrix(DType::kFloat32, x.cols, seeded_values(1, size_t{kExperts} * x.cols)),
      .scores = bench_.zeros(DType::kFloat32, kRows, kExperts),
      .routes = routes};
  const ExpertMatmul op{x, true, experts(kShapes[0], {0, kExperts}), routes,
                        bench_.zeros(DType::kFloat32, kRows * kChosen, kShapes[0].outputs)};
  const auto work = [&] {
    gpu_->run(route);
    gpu_->run(op);
  };
  work();
  const Ints before = read_ints(routes.starts);
  const auto graph = gpu_->record(work);
  gpu_->upload(encode_values(seeded_values(99, size_t{kRows} * x.cols), kType).data(), x);
  graph->replay();
  EXPECT_NE(read_ints(routes.starts), before);
  expect_bits_of_plain_products(op);
}

// The most experts and choices; and many rows, of more inputs than a warp takes at once.
TEST_F(GpuExperts, LargeRoutingsAgreeWithTheReference) {
  for (const auto& [rows, hidden, count, k, type] :
       {std::tuple{2, 8, kMaxExperts, kMaxExpertsPerToken, kType},
        {1100, 9, 5, 4, DType::kFloat16},
        {9, 531, 6, 2, kType}}) {
    const auto route = [&, rows = rows, hidden = hidden, count = count, k = k,
                        type = type](Workbench& bench) {
      const Routes routes{bench.zeros(DType::kInt32, rows, k), bench.zeros(DType::kFloat32, rows, k),
                          bench.zeros(DType::kInt32, rows, k), bench.zeros(DType::kInt32, 1, rows * k),
                          bench.zeros(DType::kInt32, 1, count + 1)};
      bench.device().run(
          RouteTokens{.x = bench.floats(bench.device().activation_type(type), rows,
                                        rounded(seeded_values(1, static_cast<size_t>(rows) * hidden), type)),
                      .router = bench.matrix(DType::kFloat32, hidden,
                                             seeded_values(2, static_cast<size_t>(count) * hidden, 0.3F)),
                      .scores = bench.zeros(DType::kFloat32, rows, count),
                      .routes = routes});
      return routes;
    };
    ReferenceDevice reference;
    Workbench plain(reference);
    const Routes got = route(bench_), expected = route(plain);
    for (const auto table : {&Routes::choices, &Routes::visits, &Routes::sources, &Routes::starts})
      EXPECT_EQ(read_ints(got.*table), read_ints(expected.*table)) << rows << " rows";
    EXPECT_LT(distance(read_values(got.weights), read_values(expected.weights)), 2e-6) << rows << " rows";
  }
}

}  // namespace
}  // namespace baton::test

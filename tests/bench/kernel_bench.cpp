// The CPU kernels alone, on all usable cores, in the shapes of SmolLM2-360M.
//
//   kernel_bench --benchmark_filter='product/bfloat16'
//
// BATON_CPU_PATH chooses the path. Weights and KV come from memory, as in a step, and not from a cache. The
// machine's limits, measured at the start, are printed above the results.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <cstring>
#include <numeric>
#include <random>

#include "common/placement.h"
#include "kernels/attention.h"
#include "kernels/cpu/peaks/machine_meter.h"
#include "kernels/open_device.h"
#include "kernels/quantized.h"
#include "kernels/rms_norm.h"
#include "kernels/sample.h"
#include "kernels/seeded_codes.h"
#include "kernels/workbench.h"

namespace baton {
namespace {

constexpr int kHidden = 960, kInner = 2560, kHeads = 15, kKvHeads = 5, kHeadDim = 64, kVocabulary = 49152;
constexpr size_t kPastCaches = size_t{512} << 20;

/// As a server of one rank would have them. Found before any thread is pinned.
const int kThreads = Host().usable_cores();
const std::vector<int> kCores = place_ranks(Host().cores(), {&kThreads, 1}).front();

Device& device() {
  static const std::unique_ptr<Device> opened = open_device({}, 0, kThreads, kCores);
  return *opened;
}

std::vector<float> normal_values(int rows, int cols, float deviation = 1) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(static_cast<size_t>(rows) * cols);
  for (float& value : values) value = normal(random);
  return values;
}

Tensor normal_rows(Workbench& bench, int rows, int cols, float deviation = 1) {
  return bench.floats(DType::kFloat32, rows, normal_values(rows, cols, deviation));
}

/// Copies of some bytes, one after another, and so many that each has left the caches before its next turn.
class Copies {
 public:
  Copies(const std::byte* original, size_t bytes)
      : stride_(round_up<size_t>(bytes, 256)), count_(ceil_div(kPastCaches, stride_)) {
    static const Buffer memory = device().allocate(2 * kPastCaches, Commit::kNow);
    first_ = memory.get();
    for (size_t copy = 0; copy < count_; ++copy) std::memcpy(first_ + copy * stride_, original, bytes);
  }

  std::byte* next() { return first_ + turn_++ % count_ * stride_; }

 private:
  size_t stride_, count_, turn_ = 0;
  std::byte* first_ = nullptr;
};

void report_rates(benchmark::State& state, double bytes, double operations) {
  state.counters["bytes"] = {bytes, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["operations"] = {operations, benchmark::Counter::kIsIterationInvariantRate};
}

void product(benchmark::State& state, DType dtype, WeightFormat format) {
  const bool gated = state.range(0) != 0;
  const int rows = state.range(1), inputs = gated ? kHidden : kInner, outputs = gated ? kInner : kHidden;
  static const std::vector<float> values = normal_values(kInner, kHidden, 0.03F);
  const std::span<const float> gate = gated ? values : std::span<const float>();
  Workbench bench(device());
  Matmul op{
      .x = normal_rows(bench, rows, inputs),
      .weights =
          is_grouped(format)
              ? SeededCodes(1, {nullptr, dtype, outputs, inputs, gated, format, {inputs, 128}}).on(bench)
          : format == WeightFormat::kExact
              ? bench.matrix(dtype, inputs, values, gate)
              : bench.quantized({.dtype = dtype, .inputs = inputs, .format = format}, values, gate),
      .out = bench.zeros(DType::kFloat32, rows, outputs)};
  const size_t bytes = device().packed_bytes(op.weights);
  Copies copies(op.weights.data, bytes);
  while (state.KeepRunning()) {
    op.weights.data = copies.next();
    device().run(op);
  }
  report_rates(state, bytes, (gated ? 4.0 : 2.0) * rows * inputs * outputs);
}

/// Each sequence's rows are the last of its context.
void attention(benchmark::State& state, DType dtype) {
  constexpr int kBlock = 16;
  const int sequences = state.range(0), rows = state.range(1), context = state.range(2);
  const int positions = sequences * context;
  Workbench bench(device());
  const KvLayer cache = bench.cache({.dtype = dtype,
                                     .blocks = positions / kBlock,
                                     .block_size = kBlock,
                                     .heads = kKvHeads,
                                     .head_dim = kHeadDim});
  std::vector<int32_t> counting(positions), spans;
  std::iota(counting.begin(), counting.end(), 0);
  device().run(RopeAndStore{.qkv = normal_rows(bench, positions, (kHeads + 2 * kKvHeads) * kHeadDim),
                            .rotations = normal_rows(bench, positions, kHeadDim, 0.7F),
                            .slots = bench.ints(1, counting),
                            .cache = cache});
  for (int i = 0; i < sequences; ++i)
    spans.insert(spans.end(), {i * rows, rows, context - rows, i * context / kBlock});
  Attention op{.queries = normal_rows(bench, sequences * rows, kHeads * kHeadDim),
               .cache = cache,
               .group = kHeads / kKvHeads,
               .spans = bench.ints(sequences, spans),
               .block_tables = bench.ints(1, counting),
               .scale = 0.125F,
               .out = bench.zeros(DType::kFloat32, sequences * rows, kHeads * kHeadDim)};
  const size_t bytes = cache.blocks * cache.block_bytes();
  Copies copies(cache.data, bytes);
  while (state.KeepRunning()) {
    op.cache.data = copies.next();
    device().run(op);
  }
  report_rates(state, bytes, 4.0 * op.out.rows * op.out.cols * (context - (rows - 1) / 2.0));
}

void norm(benchmark::State& state) {
  const int rows = state.range(0);
  Workbench bench(device());
  const AddRmsNorm op{normal_rows(bench, rows, kHidden), normal_rows(bench, rows, kHidden),
                      normal_rows(bench, 1, kHidden), 1e-5F, bench.zeros(DType::kFloat32, rows, kHidden)};
  while (state.KeepRunning()) device().run(op);
}

void sampling(benchmark::State& state, const SampleRow& settings) {
  std::vector<SampleRow> rows(state.range(0), settings);
  for (int index = 0; SampleRow & row : rows) row.row = index++;
  Workbench bench(device());
  const Sample op{
      normal_rows(bench, rows.size(), kVocabulary, 3), kVocabulary, rows,
      bench.zeros(DType::kInt32, rows.size(), SampleResult::fields(settings.alternatives.value_or(0)))};
  while (state.KeepRunning()) {
    for (SampleRow& row : rows) ++row.noise_key;
    device().run(op);
  }
}

auto* add(const std::string& name, auto run, const auto&... arguments) {
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns it
  return benchmark::RegisterBenchmark(name.c_str(), run, arguments...)
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

void add_all() {
  const auto add_product = [](std::string_view name, DType dtype, WeightFormat format) {
    add(fmt::format("product/{}", name), product, dtype, format)
        ->ArgNames({"gated", "rows"})
        ->ArgsProduct({{0, 1}, {1, 4, 16, 64, 512}});
  };
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32})
    add_product(name_of(dtype), dtype, WeightFormat::kExact);
  for (const WeightFormat format : {WeightFormat::kInt8, WeightFormat::kInt5, WeightFormat::kInt4})
    add_product(fmt::format("int{}", code_bits(format)), DType::kBFloat16, format);
  add_product("grouped-int4", DType::kBFloat16, WeightFormat::kGroupInt4);
  add_product("grouped-int8", DType::kBFloat16, WeightFormat::kGroupInt8);
  add_product("grouped-fp8", DType::kBFloat16, WeightFormat::kGroupFp8);
  for (const DType dtype : {DType::kBFloat16, DType::kInt8, DType::kFloat32}) {
    auto* shapes = add(fmt::format("attention/{}", name_of(dtype)), attention, dtype);
    shapes->ArgNames({"sequences", "rows", "context"});
    shapes->Args({1, 1, 128})
        ->Args({1, 1, 4096})
        ->Args({16, 1, 160})
        ->Args({1, 512, 512})
        ->Args({1, 512, 4096});
  }
  add("norm", norm)->ArgName("rows")->Arg(1)->Arg(16)->Arg(512);
  const std::pair<const char*, SampleRow> settings[] = {{"greedy", {.temperature = 0}},
                                                        {"temperature", {}},
                                                        {"top_k", {.top_k = 50}},
                                                        {"top_p", {.top_p = 0.9}},
                                                        {"logprobs", {.alternatives = 5}}};
  for (const auto& [name, row] : settings)
    add(fmt::format("sampling/{}", name), sampling, row)->ArgName("rows")->Arg(1)->Arg(16);
}

void describe_machine() {
  const std::string path = device().numerics().substr(std::strlen("cpu "));
  const cpu::Peaks peaks = cpu::MachineMeter(path, kThreads, kCores).measure();
  benchmark::AddCustomContext("path", path);
  benchmark::AddCustomContext(
      "limits",
      fmt::format("{:.1f} GB/s; GOP/s: float32 {:.0f}, bfloat16 {:.0f}, int8 {:.0f}", peaks.bandwidth / 1e9,
                  peaks.float32 / 1e9, peaks.bfloat16 / 1e9, peaks.int8 / 1e9));
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  try {
    baton::add_all();
    baton::describe_machine();
    benchmark::RunSpecifiedBenchmarks();
  } catch (const std::exception& error) {
    fmt::print(stderr, "kernel_bench: {}\n", error.what());
    return 1;
  }
}

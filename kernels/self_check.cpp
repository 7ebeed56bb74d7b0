#include "kernels/self_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/attention.h"
#include "kernels/experts.h"
#include "kernels/gelu.h"
#include "kernels/layer_norm.h"
#include "kernels/reference/reference_device.h"
#include "kernels/rms_norm.h"
#include "kernels/rows.h"
#include "kernels/sample.h"
#include "kernels/seeded_codes.h"
#include "kernels/workbench.h"

namespace baton {
namespace {

// Odd sizes, so that whole tiles and their edges both run, and a GPU does not stop to try cuBLASLt on them.
// Results are near 1 in size.
constexpr int kRows = 11, kInputs = 38, kOutputs = 70;
constexpr float kTolerance = 0.02F;  // allows for values rounded to bfloat16 on the way

using Values = std::vector<float>;

struct Types {
  DType weights, activations;  // of the device under test
};

// Gives the device under test, or the reference, the same inputs.
class Bench : public Workbench {
 public:
  Bench(Device& device, Types types) : Workbench(device), types_(types) {}

  DType weight_type() const { return types_.weights; }
  Tensor output(int rows, int cols) { return zeros(own_type(), rows, cols); }
  Tensor activations(int rows, int cols) {
    return floats(own_type(), rows, rounded(random(rows, cols), types_.activations));
  }
  Tensor parameters(int rows, int cols) { return floats(DType::kFloat32, rows, random(rows, cols)); }
  PackedMatrix weights(int inputs, bool gated = false) {
    const Values values = random(kOutputs, inputs, 0.4F);
    return matrix(types_.weights, inputs, values, gated ? random(kOutputs, inputs, 0.4F) : Values());
  }
  PackedMatrix integer_weights(WeightFormat format) {
    return quantized({.dtype = types_.weights, .inputs = kInputs, .format = format},
                     random(kOutputs, kInputs, 0.4F));
  }
  ExpertMatrices experts(int count) {
    ExpertMatrices all{.first = {nullptr, types_.weights, kOutputs, kInputs}, .held = {0, count}};
    all.stride = round_up<int64_t>(static_cast<int64_t>(device().packed_bytes(all.first)), 256);
    all.first.data = zeros(DType::kInt8, count, static_cast<int>(all.stride)).data;
    for (int expert = 0; expert < count; ++expert)
      device().pack(
          {encode_values(random(kOutputs, kInputs, 0.4F), types_.weights).data(), kOutputs, all.of(expert)});
    return all;
  }

 private:
  DType own_type() const { return device().activation_type(types_.weights); }
  Values random(size_t rows, size_t cols, float scale = 1) {
    return seeded_values(++seed_, rows * cols, scale);
  }

  Types types_;
  uint64_t seed_ = 0;
};

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values try_embed(Bench& bench) {
  const Embed op{bench.ints(1, std::array{9, 2, kOutputs + 2}), bench.weights(64), 3, bench.output(3, 64)};
  bench.device().run(op);
  return read_values(op.out);
}

Values try_gather(Bench& bench) {
  const GatherRows op{bench.activations(kRows, kInputs), bench.ints(1, std::array{kRows - 1, 0, 4}),
                      bench.output(3, kInputs)};
  bench.device().run(op);
  return read_values(op.out);
}

template <int kDim>
Values try_norm(Bench& bench) {
  const AddRmsNorm op{bench.activations(2, kDim), bench.activations(2, kDim), bench.parameters(1, kDim),
                      1e-5F, bench.output(2, kDim)};
  bench.device().run(op);
  return joined(read_values(op.out), read_values(op.residual));
}

Values try_layer_norm(Bench& bench) {
  const AddLayerNorm op{bench.activations(2, 320),
                        bench.activations(2, 320),
                        bench.parameters(1, 320),
                        bench.parameters(1, 320),
                        1e-5F,
                        bench.output(2, 320)};
  bench.device().run(op);
  return joined(read_values(op.out), read_values(op.residual));
}

Values try_gelu(Bench& bench) {
  const Gelu op{bench.activations(2, kInputs)};
  bench.device().run(op);
  return read_values(op.x);
}

Values try_gated_matmul(Bench& bench) {
  const Matmul op{.x = bench.activations(kRows, kInputs),
                  .weights = bench.weights(kInputs, true),
                  .bias = bench.parameters(1, kOutputs),
                  .out = bench.output(kRows, kOutputs)};
  for (const Range rows : {Range{0, 1}, Range{1, kRows}}) {
    bench.device().run(Matmul{op.x.slice_rows(rows), op.weights, op.bias, {}, op.out.slice_rows(rows)});
  }
  return read_values(op.out);
}

Values try_logits(Bench& bench) {
  const Matmul op{.x = bench.activations(2, kInputs),
                  .weights = bench.weights(kInputs),
                  .out = bench.zeros(DType::kFloat32, 2, kOutputs)};
  bench.device().run(op);
  return read_values(op.out);
}

Values one_row_and_many(Bench& bench, const PackedMatrix& weights) {
  const Tensor x = bench.activations(kRows, kInputs), out = bench.output(kRows, kOutputs);
  for (const Range rows : {Range{0, 1}, Range{1, kRows}})
    bench.device().run(Matmul{.x = x.slice_rows(rows), .weights = weights, .out = out.slice_rows(rows)});
  return read_values(out);
}

Values try_integer_matmul(Bench& bench) {
  Values values;
  for (const WeightFormat format : {WeightFormat::kInt8, WeightFormat::kInt5, WeightFormat::kInt4})
    values = joined(std::move(values), one_row_and_many(bench, bench.integer_weights(format)));
  return values;
}

Values try_grouped_matmul(Bench& bench) {
  Values values;
  for (const WeightFormat format :
       {WeightFormat::kGroupInt4, WeightFormat::kGroupInt8, WeightFormat::kGroupFp8}) {
    const Grouping grouping{.columns = 64, .size = 32, .ordered = format == WeightFormat::kGroupInt8};
    const SeededCodes codes(1, {nullptr, bench.weight_type(), kOutputs, kInputs, false, format, grouping});
    values = joined(std::move(values), one_row_and_many(bench, codes.on(bench)));
  }
  return values;
}

Values try_experts(Bench& bench) {
  constexpr int kTokens = 3, kExperts = 3, kChosen = 2, kVisits = kTokens * kChosen;
  const auto ints = [&](int rows, int cols) { return bench.zeros(DType::kInt32, rows, cols); };
  const Routes routes{ints(kTokens, kChosen), bench.zeros(DType::kFloat32, kTokens, kChosen),
                      ints(kTokens, kChosen), ints(1, kVisits), ints(1, kExperts + 1)};
  const ExpertMatmul product{bench.activations(kTokens, kInputs), true, bench.experts(kExperts), routes,
                             bench.output(kVisits, kOutputs)};
  const CombineExperts sum{product.out, routes, {0, kExperts}, {}, bench.output(kTokens, kOutputs)};
  bench.device().run(RouteTokens{
      .x = product.x,
      .router = bench.matrix(DType::kFloat32, kInputs, seeded_values(0, size_t{kExperts} * kInputs, 0.4F)),
      .scores = bench.zeros(DType::kFloat32, kTokens, kExperts),
      .routes = routes});
  bench.device().run(product);
  bench.device().run(sum);
  return read_values(sum.out);
}

// The queries lie on both sides of position 256, where a segment ends. They read a copy of the first block.
template <int kDim, int kWindow, bool kInt8 = false>
Values try_attention(Bench& bench) {
  constexpr int kTokens = 259, kHeads = 2, kQueries = 6;
  constexpr int kStored = kWindow > 0 ? kWindow + kQueries : kTokens;
  const KvLayer cache = bench.cache({.dtype = kInt8 ? DType::kInt8 : bench.weight_type(),
                                     .blocks = 3,
                                     .block_size = 240,
                                     .heads = 1,
                                     .head_dim = kDim,
                                     .window = kWindow});
  std::array<int32_t, kStored> slots;
  std::iota(slots.begin(), slots.end(), kTokens - kStored);
  const Tensor qkv = bench.activations(kStored, (kHeads + 2) * kDim);
  bench.device().run(RopeAndStore{qkv, bench.parameters(kStored, kDim), bench.parameters(1, kDim),
                                  bench.parameters(1, kDim), 1e-5F, bench.ints(1, slots), cache});
  bench.device().run(CopyBlock{cache, BlockId{0}, BlockId{2}});
  const Attention op{.queries = qkv.slice_rows({kStored - kQueries, kStored}).slice_cols({0, kHeads * kDim}),
                     .cache = cache,
                     .group = kHeads,
                     .spans = bench.ints(1, std::array{0, kQueries, kTokens - kQueries, 0}),
                     .block_tables = bench.ints(1, std::array{2, 1}),
                     .scale = 8 / std::sqrt(float{kDim}),
                     .out = bench.output(kQueries, kHeads * kDim)};
  bench.device().run(op);
  return read_values(op.out);
}

Values try_sample(Bench& bench) {
  constexpr int kVocabulary = 1100, kListed = 2;  // enough tokens for a GPU to share among warps
  const std::array<uint32_t, 2> allowed{0x0F0F0F0F, ~0U};
  const std::array<LogitEdit, 1> edits{{{.token = 40, .bias = 9, .repetition = 2, .penalty = 1}}};
  const std::array<SampleRow, 3> rows{
      {{.row = 0, .allowed = allowed, .edits = edits, .temperature = 0, .alternatives = kListed},
       {.row = 1, .temperature = 0.7, .top_p = 0.6, .noise_key = 1, .alternatives = kListed},
       {.row = 2, .top_k = 20, .noise_key = 2, .alternatives = kListed, .scored = Scored::kProcessed}}};
  struct Answer : SampleResult {
    Alternative top[kListed];
  };
  std::array<Answer, rows.size()> answers;
  const Sample op{bench.parameters(rows.size(), kVocabulary + 3), kVocabulary, rows,
                  bench.zeros(DType::kInt32, rows.size(), SampleResult::fields(kListed))};
  bench.device().run(op);
  bench.device().download(op.results, answers.data());
  Values values;
  for (const Answer& answer : answers) {
    values.insert(values.end(), {static_cast<float>(answer.token), answer.logprob,
                                 static_cast<float>(answer.rank), static_cast<float>(answer.listed)});
    for (const auto& [token, logprob] : answer.top)
      values.insert(values.end(), {static_cast<float>(token), logprob});
  }
  return values;
}

struct Trial {
  std::string_view name;
  Values (*run)(Bench&);
  float tolerance = kTolerance;
};

// A GPU has kernels of their own for rows of whole vectors, and for heads of up to 64 and up to 128.
constexpr Trial kLayerTrials[] = {{"embedding", try_embed},
                                  {"gathering rows", try_gather},
                                  {"norm", try_norm<kInputs>},
                                  {"norm", try_norm<320>},
                                  {"matmul", try_gated_matmul},
                                  {"matmul", try_logits},
                                  {"attention", try_attention<16, 0>},
                                  {"attention", try_attention<128, 30>}};

std::optional<std::string> compare(const Trial& trial, Device& device, Types types) {
  ReferenceDevice reference;
  Bench ours(device, types), theirs(reference, types);
  const Values got = trial.run(ours), expected = trial.run(theirs);
  // A result may be rounded, and so may what it was made from.
  const float share = 2 * rounding_error(types.activations);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!(std::abs(got[i] - expected[i]) <= trial.tolerance + share * std::abs(expected[i]))) {
      return fmt::format("{} in {} gave {} for value {}, not {}", trial.name, name_of(types.weights), got[i],
                         i, expected[i]);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> check_against_reference(Device& device) {
  for (const DType weights : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    if (device.weight_type(weights) != weights) continue;
    for (const Trial& trial : kLayerTrials) {
      if (auto fault = compare(trial, device, {weights, device.activation_type(weights)})) return fault;
    }
  }
  const Types types{DType::kBFloat16, device.activation_type(DType::kBFloat16)};
  if (auto fault = compare({"attention over int8", try_attention<64, 30, true>}, device, types)) return fault;
  // A CPU rounds the inputs to 8 bits.
  if (auto fault = compare({"integer matmul", try_integer_matmul, 3 * kTolerance}, device, types))
    return fault;
  for (const Trial& trial : {Trial{"grouped matmul", try_grouped_matmul},
                             {"layer norm", try_layer_norm},
                             {"GELU", try_gelu},
                             {"experts", try_experts}}) {
    if (auto fault = compare(trial, device, types)) return fault;
  }
  return compare({"sampling", try_sample}, device, {DType::kFloat32, DType::kFloat32});
}

}  // namespace baton

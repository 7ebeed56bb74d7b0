// What the loader puts into a rank's parameters.
#include <gmock/gmock.h>

#include <cmath>

#include "kernels/reference/reference_device.h"
#include "kernels/rows.h"
#include "tests/support/paths.h"
#include "worker/loader/model_loader.h"
#include "worker/loader/random_weights.h"
#include "worker/model.h"

namespace baton {
namespace {

constexpr int kRows = 40, kInputs = 101;

std::unique_ptr<StateDict> two_random_matrices(DType dtype) {
  ReferenceDevice device;
  Parameters parameters(device, dtype);
  parameters.matrix(kInputs, {{"b", kRows, {0, 1}}, {"a", kRows, {5, 9}}});
  return make_random_weights(parameters, dtype);
}

std::vector<std::byte> bytes_of(const StateDict& state, const std::string& name, int offset, int count) {
  std::vector<std::byte> bytes(count);
  state.read(*state.find(name), offset, bytes);
  return bytes;
}

TEST(RandomWeights, AnyPartOfATensorReadsAsInTheWhole) {
  const auto state = two_random_matrices(DType::kBFloat16);
  const std::vector<std::byte> whole = bytes_of(*state, "a", 0, 64);
  EXPECT_NE(bytes_of(*state, "b", 0, 64), whole);
  for (int offset = 0; offset < 18; ++offset) {
    for (int count = 0; count < 27; ++count) {
      EXPECT_EQ(bytes_of(*state, "a", offset, count),
                std::vector(whole.begin() + offset, whole.begin() + offset + count));
    }
  }
}

TEST(RandomWeights, AMatrixIsNormallyDistributed) {
  std::vector<float> values(size_t{kRows} * kInputs);
  const auto state = two_random_matrices(DType::kFloat32);
  state->read(*state->find("a"), 0, std::as_writable_bytes(std::span(values)));
  for (const double z : {-2.5, -2.0, -1.0, -0.3, 0.3, 1.0, 2.0, 2.5}) {
    const double expected = std::erfc(-z / std::sqrt(2)) / 2, count = kRows * kInputs;
    const auto below =
        std::ranges::count_if(values, [&](float value) { return value * std::sqrt(kInputs) < z; });
    EXPECT_NEAR(below / count, expected, 4 * std::sqrt(expected * (1 - expected) / count)) << z;
  }
}

TEST(RandomWeights, AMatrixOfAnyTypeIsCentredAndKeepsTheScaleOfItsInput) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    const auto state = two_random_matrices(dtype);
    ASSERT_EQ(state->find("a")->bytes, size_of(dtype) * kRows * kInputs);
    double sum = 0, squares = 0;
    visit_float_type(dtype, [&]<class T>(T) {
      std::vector<T> values(size_t{kRows} * kInputs);
      state->read(*state->find("a"), 0, std::as_writable_bytes(std::span(values)));
      for (const T value : values) sum += widen(value), squares += widen(value) * widen(value);
    });
    EXPECT_LT(std::abs(sum), 4 * std::sqrt(squares)) << name_of(dtype);
    EXPECT_NEAR(std::log2(std::sqrt(squares / kRows)), 0, 1) << name_of(dtype);
  }
}

/// The ranks' models, on the reference device, but split as on `device`.
std::vector<std::unique_ptr<ModelForCausalLM>> load(Device& reference, int ranks,
                                                    const DeviceConfig& device) {
  std::vector<std::unique_ptr<ModelForCausalLM>> models(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    models[rank] = make_model_loader({.device = device})
                       ->load_model(test::fixture("models/llama-biased"), {&reference, rank, ranks, 1 << 30});
  }
  return models;
}

const Parameter* find(const ModelForCausalLM& model, const std::string& name) {
  for (const Parameter& parameter : model.parameters().all()) {
    if (parameter.source.name == name) return &parameter;
  }
  return nullptr;
}

std::vector<float> matrix_row(const ModelForCausalLM& model, const std::string& name, int32_t row) {
  Device& device = model.parameters().device();
  const PackedMatrix& matrix = *find(model, name)->matrix;
  std::vector<float> values(matrix.inputs);
  device.run(Embed{{&device, reinterpret_cast<std::byte*>(&row), DType::kInt32, 1, 1, 1},
                   matrix,
                   0,
                   {&device, reinterpret_cast<std::byte*>(values.data()), DType::kFloat32, 1, matrix.inputs,
                    matrix.inputs}});
  return values;
}

TEST(SummedSplit, RanksShareOutTheColumnsAndOneHoldsTheBias) {
  ReferenceDevice device;
  const auto whole = load(device, 1, {}), split = load(device, 3, {.device = "cuda", .exact = false});
  for (const std::string layer : {"model.layers.0.self_attn.o_proj", "model.layers.1.mlp.down_proj"}) {
    for (int row = 0; row < whole[0]->spec().hidden_size; ++row) {
      std::vector<float> joined;
      for (const auto& model : split)
        std::ranges::copy(matrix_row(*model, layer + ".weight", row), std::back_inserter(joined));
      EXPECT_EQ(joined, matrix_row(*whole[0], layer + ".weight", row));
    }
    EXPECT_EQ(std::ranges::count_if(split, [&](const auto& model) { return find(*model, layer + ".bias"); }),
              1);
  }
  uint64_t digest = 0;
  for (const auto& model : split) digest += model->weights_digest();
  EXPECT_EQ(digest, whole[0]->weights_digest());
}

TEST(SummedSplit, NeedsInputsForEveryRank) {
  const ModelSpec spec{.hidden_size = 64, .intermediate_size = 32, .heads = 4, .kv_heads = 4, .head_dim = 16};
  EXPECT_FALSE(Partition(spec, 1, true).summed);
  EXPECT_TRUE(Partition(spec, 2, true).summed);
  EXPECT_FALSE(Partition(spec, 3, true).summed);
}

}  // namespace
}  // namespace baton

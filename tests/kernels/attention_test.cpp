#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "tests/kernels/cached_sequences.h"
#include "tests/kernels/devices.h"

namespace baton::test {
namespace {

BATON_ON_EVERY_DEVICE(AttentionTest);
BATON_ON_EVERY_MODELLED_DEVICE(AttentionModel);

constexpr int kWhole = 1000;  // rows to a span

struct Problem {
  Layer layer;
  Sequence sequence;
};

constexpr Problem kProblems[] = {
    {{DType::kBFloat16, 3, 1, 64}, {19, 19}},
    {{DType::kBFloat16, 6, 2, 128, 0, true}, {262, 11}},
    {{DType::kFloat16, 4, 1, 128}, {270, 19}},
    {{DType::kFloat16, 4, 2, 64, 0, true}, {130, 37}},
    {{DType::kFloat16, 14, 2, 8}, {520, 13}},
    {{DType::kBFloat16, 9, 3, 16}, {67, 24}},
    {{DType::kFloat32, 2, 2, 80, 0, true}, {35, 35}},
    {{DType::kFloat16, 1, 1, 126, 0, true}, {70, 70}},
    {{DType::kFloat32, 2, 1, 18, 40}, {300, 60}},
    {{DType::kBFloat16, 1, 1, 16, 2}, {270, 20}},
    {{DType::kFloat16, 2, 1, 32, 340, true}, {600, 9}},
    {{DType::kBFloat16, 71, 1, 2}, {9, 3}},
    {{DType::kBFloat16, 3, 1, 16, 0, false, 20}, {290, 45}},  // weights pass 2^64
    {{DType::kFloat16, 2, 1, 16, 0, false, 60}, {515, 6}}};   // exp overflows

constexpr Problem kInt8Problems[] = {{{DType::kBFloat16, 3, 1, 64, 0, false, 0.8F, true}, {275, 45}},
                                     {{DType::kFloat16, 4, 2, 128, 0, true, 0.8F, true}, {262, 7}},
                                     {{DType::kBFloat16, 7, 1, 80, 0, true, 0.8F, true}, {35, 35}},
                                     {{DType::kFloat16, 2, 1, 8, 0, false, 30, true}, {520, 5}},
                                     {{DType::kBFloat16, 2, 1, 18, 40, false, 0.8F, true}, {300, 60}}};

std::vector<Problem> all_problems() {
  std::vector<Problem> problems(std::begin(kProblems), std::end(kProblems));
  std::ranges::copy(kInt8Problems, std::back_inserter(problems));
  return problems;
}

// Whether queries and the softmax's weights are rounded to bfloat16, although activations are not.
bool in_tiles(const Device& device, const Layer& layer) {
  return device.numerics().starts_with("cpu amx") && (layer.int8 || layer.dtype == DType::kBFloat16);
}

// In the types that `device` has.
Layer layer_for(const Device& device, Layer layer) {
  layer.dtype = device.weight_type(layer.dtype);
  return layer;
}

std::vector<float> attend(Device& device, const Layer& layer, const std::vector<Sequence>& sequences,
                          int rows, const Placement& placement = {}) {
  return CachedSequences(device, layer_for(device, layer), sequences, placement)
      .attend(in_chunks(sequences, rows));
}

TEST_P(AttentionTest, AgreesWithTheReference) {
  for (const auto& [asked, sequence] : all_problems()) {
    SCOPED_TRACE(testing::Message() << sequence.tokens << " tokens, heads of " << asked.dim);
    const Layer layer = layer_for(*device_, asked);
    const DType type = device_->activation_type(layer.dtype);
    const Placement inputs{.activations = in_tiles(*device_, layer) ? DType::kBFloat16 : type};
    CachedSequences ours(*device_, layer, {sequence}, inputs), theirs(reference_, layer, {sequence}, inputs);
    EXPECT_TRUE(agrees(ours.queries(), theirs.queries(), type, 2e-6F));
    // In 16 bits, a key that lies on a rounding boundary may be stored one step apart. A GPU also rounds the
    // softmax's weights, and what an int8 key stands for, which moves a score in proportion to the scale.
    const float slack = on_gpu() ? (layer.int8 ? 1 + layer.scale : 1) * rounding_error(type)
                        : in_tiles(*device_, layer)      ? rounding_error(DType::kBFloat16)
                        : layer.dtype == DType::kFloat32 ? 5e-6F
                                                         : 1e-3F;
    const std::vector<Chunk> batch{{0, sequence.attending()}};
    EXPECT_TRUE(agrees(ours.attend(batch), theirs.attend(batch), type, slack));
  }
}

// One head of one sequence, in one block. `values` are rows of a query, a key and a value.
std::vector<float> attend_alone(Device& device, DType weights, KvLayer cache,
                                const std::vector<float>& values, const std::vector<float>& rotations) {
  Workbench bench(device);
  const DType type = device.activation_type(weights);
  const int dim = cache.head_dim, rows = values.size() / 3 / dim;
  cache.blocks = cache.heads = 1;
  cache.block_size = rows;
  cache = bench.cache(cache);
  std::vector<int32_t> slots(rows);
  std::iota(slots.begin(), slots.end(), 0);
  const Tensor qkv = bench.floats(type, rows, values), out = bench.zeros(type, rows, dim);
  device.run(RopeAndStore{
      qkv, bench.floats(DType::kFloat32, rows, rotations), {}, {}, 0, bench.ints(1, slots), cache});
  device.run(Attention{qkv.slice_cols({0, dim}), cache, 1, 0, bench.ints(1, std::array{0, rows, 0, 0}),
                       bench.ints(1, std::array{0}), 0.1F, out});
  return read_values(out);
}

// Without the Hadamard matrix, or with one scale for several tokens, the small elements would all be zero.
TEST_P(AttentionTest, Int8IsNearFloatDespiteALargeChannelAndALargeToken) {
  constexpr size_t kRows = 32, kDim = 128;
  std::vector<float> values = seeded_values(1, kRows * 3 * kDim), unturned(kRows * kDim);
  for (size_t row = 0; row < kRows; ++row) {
    std::fill_n(&unturned[row * kDim], kDim / 2, 1.0F);
    values[row * 3 * kDim + 5] = 0;
    values[(row * 3 + 1) * kDim + 5] = 256;
  }
  values[(kRows * 3 - 1) * kDim] = 1000;
  std::vector<float> ours =
      attend_alone(*device_, DType::kFloat16, {.dtype = DType::kInt8, .head_dim = kDim}, values, unturned);
  std::vector<float> exact = attend_alone(reference_, DType::kFloat32, {.head_dim = kDim}, values, unturned);
  ours.resize((kRows - 1) * kDim);
  exact.resize(ours.size());
  EXPECT_LT(distance(ours, exact), 0.05F);
}

TEST_P(AttentionTest, HasTheSameBitsForAnyChunksAndBlocks) {
  for (const auto& [layer, sequence] : all_problems()) {
    const std::vector<float> expected = attend(*device_, layer, {sequence}, kWhole);
    for (const auto& [block_size, rows] : {std::pair{1, 7}, {48, 1}, {21, 4}, {512, 2}}) {
      EXPECT_TRUE(same_bits(attend(*device_, layer, {sequence}, rows, {.block_size = block_size}), expected))
          << sequence.tokens << " tokens in blocks of " << block_size << ", heads of " << layer.dim;
    }
  }
}

TEST_P(AttentionTest, HasTheSameBitsInAnyBatch) {
  const Layer layer{DType::kBFloat16, 6, 2, 16, 0, true};
  std::vector<Sequence> sequences{{530, 1}, {90, 90}, {1, 1}, {257, 2}, {256, 23}};
  for (int tokens = 2; tokens < 36; ++tokens) sequences.push_back({tokens, 1});
  std::vector<float> alone;
  for (const Sequence& sequence : sequences) {
    std::ranges::copy(attend(*device_, layer, {sequence}, kWhole), std::back_inserter(alone));
  }
  EXPECT_TRUE(same_bits(attend(*device_, layer, sequences, kWhole), alone));
}

// Several threads take a segment each of a lone sequence, and few rows each of a prompt.
TEST_P(AttentionTest, HasTheSameBitsOnOneThreadAsOnMany) {
  const std::unique_ptr<Device> one = make_named_device(GetParam(), 1);
  for (const auto& [layer, sequence] : {Problem{{DType::kBFloat16, 6, 2, 16}, {1100, 1}},
                                        {{DType::kBFloat16, 4, 1, 16, 600}, {1027, 8}},
                                        {{DType::kBFloat16, 5, 1, 16}, {290, 70}}}) {
    EXPECT_TRUE(
        same_bits(attend(*device_, layer, {sequence}, kWhole), attend(*one, layer, {sequence}, kWhole)))
        << sequence.tokens << " tokens";
  }
}

TEST_P(AttentionTest, HasTheSameBitsForAnyShareOfTheHeads) {
  const Layer layer{DType::kFloat16, 14, 2, 16, 0, true};
  const Sequence sequence{261, 11};
  const std::vector<float> whole = attend(*device_, layer, {sequence}, kWhole);
  for (const Range heads : {Range{0, 5}, {5, 10}, {6, 7}, {3, 14}, {7, 14}}) {
    std::vector<float> expected;
    const Range columns = heads * layer.dim;
    for (int i = 0; i < std::ssize(whole); ++i) {
      if (columns.contains(i % (layer.heads * layer.dim))) expected.push_back(whole[i]);
    }
    EXPECT_TRUE(same_bits(attend(*device_, layer, {sequence}, kWhole, {.query_heads = heads}), expected))
        << "heads " << heads.begin << " to " << heads.end;
  }
}

// Or a prompt that overflows float16 would spoil the cached start that it shares with sound ones.
TEST_P(AttentionTest, AValueThatIsNotFiniteSpoilsOnlyTheRowsThatSeeIt) {
  constexpr int kRows = 21, kBad = 10, kWindow = 6;
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kInt8}) {
    const bool half = dtype != DType::kBFloat16;
    const int dim = half ? 128 : 10;
    const auto attend = [&](const std::vector<float>& values) {
      return attend_alone(*device_, half ? DType::kFloat16 : dtype,
                          {.dtype = dtype, .head_dim = dim, .window = kWindow}, values,
                          seeded_values(2, size_t{kRows} * dim));
    };
    std::vector<float> values = seeded_values(1, size_t{kRows} * 3 * dim);
    const std::vector<float> sound = attend(values);
    values[(kBad + 1) * 3 * dim - 1] = half ? INFINITY : NAN;
    const std::vector<float> spoilt = attend(values);
    for (int row = 0; row < kRows; ++row) {
      const auto of = [&](const std::vector<float>& all) {
        return std::span(all).subspan(static_cast<size_t>(row) * dim, dim);
      };
      EXPECT_TRUE(Range(kBad, kBad + kWindow).contains(row) ? !std::isfinite(of(spoilt).back())
                                                            : same_bits(of(spoilt), of(sound)))
          << name_of(dtype) << ", row " << row;
    }
  }
}

TEST_P(AttentionTest, LeavesRowsOfPaddingAlone) {
  const Layer layer{DType::kBFloat16, 4, 2, 16};
  CachedSequences cached(*device_, layer, {{300, 1}, {20, 3}});
  const std::vector<Chunk> batch{{}, {0, {299, 300}}, {}, {1, {17, 20}}, {}, {}};
  std::vector<float> expected;
  for (const Chunk& chunk : batch) {
    const std::vector<float> padding(static_cast<size_t>(layer.heads) * layer.dim, kUnwritten);
    std::ranges::copy(chunk.positions.empty() ? padding : cached.attend({chunk}),
                      std::back_inserter(expected));
  }
  EXPECT_TRUE(same_bits(cached.attend(batch), expected));
}

TEST_P(AttentionTest, StoresNothingForRowsOfPadding) {
  Workbench bench(*device_);
  const KvLayer pool = bench.cache({nullptr, DType::kBFloat16, 3, 4, 1, 16});
  KvLayer middle = pool;
  middle.data += pool.block_bytes();
  middle.blocks = 1;
  device_->run(
      RopeAndStore{.qkv = bench.floats(device_->activation_type(pool.dtype), 2, seeded_values(1, 96)),
                   .rotations = bench.floats(DType::kFloat32, 2, seeded_values(2, 32)),
                   .slots = bench.ints(1, std::vector{-1, -4}),
                   .cache = middle});
  const int words = pool.blocks * pool.block_bytes() / sizeof(float);
  EXPECT_TRUE(same_bits(read_values({device_.get(), pool.data, DType::kFloat32, 1, words, words}),
                        std::vector<float>(words)));
}

TEST_P(AttentionModel, TheScalarModelHasTheBitsOfEachInstructionSet) {
  for (const auto& [layer, sequence] : all_problems()) {
    EXPECT_TRUE(same_bits(attend(*device_, layer, {sequence}, 5), attend(*model_, layer, {sequence}, 5)));
  }
}

}  // namespace
}  // namespace baton::test

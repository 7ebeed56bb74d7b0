#include "worker/prefill_chunk.h"

#include <gtest/gtest.h>

namespace baton {
namespace {

ModelSpec shape(int layers, int hidden, int intermediate, int heads, int kv_heads, int head_dim) {
  ModelSpec spec;
  spec.layers = layers;
  spec.hidden_size = hidden;
  spec.intermediate_size = intermediate;
  spec.heads = heads;
  spec.kv_heads = kv_heads;
  spec.head_dim = head_dim;
  return spec;
}

TEST(PrefillChunk, IsBoundByTimeThenByCacheButRepaysReadingTheWeights) {
  const ModelSpec small = shape(32, 960, 2560, 15, 5, 64), large = shape(36, 2560, 9728, 32, 8, 128);
  EXPECT_EQ(prefill_chunk(small, {2 * 85e9, 2}), 72);    // 0.25 s is 67 rows
  EXPECT_EQ(prefill_chunk(small, {8 * 700e9, 8}), 480);  // 8 MiB hold 468 rows
  EXPECT_EQ(prefill_chunk(large, {2 * 85e9, 2}), 48);
  EXPECT_EQ(prefill_chunk(large, {2 * 700e9, 2}), 256);
  EXPECT_EQ(prefill_chunk(small, {.flops = 2 * 700e9, .threads = 2, .quantized = true}), 128);
  EXPECT_EQ(prefill_chunk(small, {.flops = 100e12}), 1536);
}

TEST(PrefillChunk, AMixtureCountsItsActiveWeightsButRepaysReadingThemAll) {
  ModelSpec sparse = shape(2, 2048, 100'000, 32, 4, 128);
  sparse.experts = {.layers = {0, 1}, .count = 128, .per_token = 8, .intermediate_size = 768};
  const ModelSpec dense = shape(2, 2048, 8 * 768, 32, 4, 128);
  EXPECT_EQ(prefill_chunk(sparse, {.flops = 400e9}), prefill_chunk(dense, {.flops = 400e9}));
  EXPECT_GT(prefill_chunk(sparse, {.flops = 10e9}), 2 * prefill_chunk(dense, {.flops = 10e9}));
}

}  // namespace
}  // namespace baton

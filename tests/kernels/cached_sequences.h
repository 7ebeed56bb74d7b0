// Seeded sequences in a device's KV cache, from which the tests of attention make up batches.
#pragma once

#include <optional>
#include <vector>

#include "kernels/attention.h"
#include "kernels/workbench.h"

namespace baton::test {

/// One layer of a whole model.
struct Layer {
  DType dtype;
  int heads, cache_heads, dim;
  int window = 0;
  bool norms = false;
  float scale = 0.8F;
  bool int8 = false;  // the cache's type, in place of `dtype`
};

/// Only its last `queries` positions attend. What it holds depends on `tokens` alone.
struct Sequence {
  int tokens, queries;

  Range attending() const { return {tokens - queries, tokens}; }
};

struct Placement {
  int block_size = 16;
  int64_t unused_bytes = 0;          // the pool has at least so many before the first block in use
  std::optional<Range> query_heads;  // a rank's share
  std::optional<DType> activations;  // to round to, where the device would not
};

/// One span of a batch. An empty one comes with a row of padding, as in a decode graph.
struct Chunk {
  int sequence = 0;
  Range positions;
};

/// What rows of padding hold in a result.
constexpr float kUnwritten = 77;

/// The blocks run backwards, and each slot that no query may see holds NaN.
class CachedSequences {
 public:
  /// Runs one RopeAndStore for all of them.
  CachedSequences(Device& device, const Layer& layer, const std::vector<Sequence>& sequences,
                  const Placement& placement = {});

  /// The queries of all attending positions, as RopeAndStore left them.
  std::vector<float> queries() const;
  /// The bytes of the blocks in use.
  std::vector<int32_t> stored() const;

  Attention prepare(const std::vector<Chunk>& batch);
  /// Puts another batch, with as many spans and rows, in the tensors of `op`.
  void refill(const Attention& op, const std::vector<Chunk>& batch);
  std::vector<float> attend(const std::vector<Chunk>& batch);

 private:
  struct Entry {
    Sequence sequence;
    int table_offset;
    std::vector<float> queries;
  };

  void make_pool(const Layer& layer, const Placement& placement, int cache_heads);
  void store(const Layer& layer, Range query_heads, Range cache_heads);

  Device& device_;
  Workbench bench_;
  DType type_, rounding_;  // of activations
  int width_;              // of a row of queries
  std::vector<Entry> entries_;
  std::vector<int32_t> tables_;
  Tensor used_blocks_;
  Attention common_;
};

/// All attending positions of the sequences, in order, in spans of up to `rows` rows.
std::vector<Chunk> in_chunks(const std::vector<Sequence>& sequences, int rows);

}  // namespace baton::test

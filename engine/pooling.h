// How the hidden states of a prompt become its embedding.
#pragma once

#include <optional>
#include <vector>

namespace baton {

enum class PoolingType { kLast, kMean, kCls };

struct Pooling {
  PoolingType type = PoolingType::kLast;
  bool normalize = true;          // to a length of 1
  std::optional<int> dimensions;  // keeps only the first so many values, before normalising

  bool operator==(const Pooling&) const = default;
};

/// `pooled` is one token's hidden state, or for kMean the sum of those of all `tokens`.
std::vector<float> finish_embedding(std::vector<float> pooled, int tokens, const Pooling& pooling);

}  // namespace baton

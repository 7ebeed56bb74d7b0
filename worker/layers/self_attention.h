// Grouped-query attention with rotary positions, over one layer of the paged cache.
#pragma once

#include "worker/layers/output_projection.h"

namespace baton {

/// A rank attends with its own heads.
class SelfAttention {
 public:
  SelfAttention(const Scope& scope, int window);

  Shard operator()(ForwardPass& pass, const Tensor& x) const;

 private:
  const ModelSpec& spec_;
  const Partition& partition_;
  Range heads_;
  int cache_layer_;
  float scale_;
  Linear qkv_;
  OutputProjection output_;
  const Tensor* query_norm_;
  const Tensor* key_norm_;
};

}  // namespace baton

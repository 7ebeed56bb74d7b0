#include "worker/layers/self_attention.h"

#include <cmath>

#include "kernels/attention.h"

namespace baton {
namespace {

const Tensor* head_norm(const Scope& scope) {
  if (!scope.spec.qk_norm) return &scope.parameters.vector({});
  return &scope.parameters.vector({(scope / "weight").whole(scope.spec.head_dim)});
}

}  // namespace

SelfAttention::SelfAttention(const Scope& scope, int window)
    : spec_(scope.spec),
      partition_(scope.partition),
      heads_(partition_.heads[scope.rank]),
      cache_layer_(scope.cache_layers.size()),
      scale_(spec_.score_scales.empty() ? 1 / std::sqrt(static_cast<float>(spec_.head_dim))
                                        : spec_.score_scales[cache_layer_]),
      qkv_(scope, spec_.hidden_size, spec_.qkv_bias,
           {(scope / "q_proj").share(partition_.heads, spec_.head_dim),
            (scope / "k_proj").share(partition_.kv_heads, spec_.head_dim),
            (scope / "v_proj").share(partition_.kv_heads, spec_.head_dim)}),
      output_(scope / "o_proj", partition_.attention, spec_.output_bias),
      query_norm_(head_norm(scope / "q_norm")),
      key_norm_(head_norm(scope / "k_norm")) {
  scope.cache_layers.push_back({.dtype = scope.parameters.dtype(),
                                .heads = partition_.kv_heads[scope.rank].size(),
                                .head_dim = spec_.head_dim,
                                .window = window});
  scope.cache_heads.push_back(partition_.kv_heads);
}

Shard SelfAttention::operator()(ForwardPass& pass, const Tensor& x) const {
  const BatchInputs& inputs = pass.inputs();
  const KvLayer& cache = pass.cache(cache_layer_);
  const int group = spec_.heads / spec_.kv_heads;

  const Activation qkv = qkv_(pass, x);
  pass.run(
      RopeAndStore{qkv, inputs.rotations, *query_norm_, *key_norm_, spec_.norm_epsilon, inputs.slots, cache});
  pass.cache_stored(cache_layer_);
  return output_(pass, x.rows, [&](const Tensor& attended) {
    pass.run(Attention{.queries = qkv.slice_cols({0, heads_.size() * spec_.head_dim}),
                       .cache = cache,
                       .group = group,
                       .first_in_group = heads_.begin % group,
                       .spans = inputs.spans,
                       .block_tables = inputs.block_tables,
                       .scale = scale_,
                       .out = attended});
  });
}

}  // namespace baton

// How many weights a model's matrices have, from its shape alone.
#pragma once

#include "worker/model_spec.h"

namespace baton {

/// Of all layers, with that many experts in each mixture. Routers, the embedding and the head do not count.
inline double layer_weights(const ModelSpec& spec, int experts) {
  const auto mixtures = static_cast<double>(spec.experts.layers.size());
  const double attention = 2.0 * (spec.heads + spec.kv_heads) * spec.head_dim;
  const double mixture = 1.0 * experts * spec.experts.intermediate_size + spec.experts.shared_size;
  return spec.hidden_size * (spec.layers * attention +
                             3 * ((spec.layers - mixtures) * spec.intermediate_size + mixtures * mixture));
}

}  // namespace baton

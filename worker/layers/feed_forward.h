// A block's MLP, which the model's spec makes dense or a mixture of experts.
#pragma once

#include <algorithm>
#include <variant>

#include "worker/layers/mixture.h"

namespace baton {

class FeedForward {
 public:
  FeedForward(const Scope& scope, int layer) : mlp_(declare(scope, layer)) {}

  Shard operator()(ForwardPass& pass, const Tensor& x) const {
    return std::visit([&](const auto& mlp) { return mlp(pass, x); }, mlp_);
  }

 private:
  using Mlp = std::variant<GatedMlp, Mixture>;

  static Mlp declare(const Scope& scope, int layer) {
    if (std::ranges::binary_search(scope.spec.experts.layers, layer)) return Mixture(scope);
    return GatedMlp(scope, scope.partition.intermediate);
  }

  Mlp mlp_;
};

}  // namespace baton

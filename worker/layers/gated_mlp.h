// down(silu(gate(x)) * up(x)).
#pragma once

#include "worker/layers/output_projection.h"

namespace baton {

/// A rank makes its own share of the gated values.
class GatedMlp {
 public:
  /// `shares` holds each rank's gated values.
  GatedMlp(const Scope& scope, const std::vector<Range>& shares)
      : gate_up_(scope, scope.spec.hidden_size, scope.spec.mlp_bias, {(scope / "up_proj").share(shares)},
                 {(scope / "gate_proj").share(shares)}),
        down_(scope / "down_proj", shares, scope.spec.mlp_bias) {}

  Shard operator()(ForwardPass& pass, const Tensor& x) const {
    return down_(pass, x.rows, [&](const Tensor& gated) { gate_up_(pass, x, gated); });
  }

  /// See OutputProjection::own_part.
  Activation own_part(ForwardPass& pass, const Tensor& x) const {
    return down_.own_part(pass, x.rows, [&](const Tensor& gated) { gate_up_(pass, x, gated); });
  }

 private:
  Linear gate_up_;
  OutputProjection down_;
};

}  // namespace baton

// down(gelu(up(x))).
#pragma once

#include "kernels/gelu.h"
#include "worker/layers/output_projection.h"

namespace baton {

/// A rank makes its own share of the inner values.
class GeluMlp {
 public:
  GeluMlp(const Scope& up, const Scope& down)
      : up_(up, up.spec.hidden_size, up.spec.mlp_bias, {up.share(up.partition.intermediate)}, {},
            MatrixUse::kTolerant),
        down_(down, down.partition.intermediate, down.spec.mlp_bias) {}

  Shard operator()(ForwardPass& pass, const Tensor& x) const {
    return down_(pass, x.rows, [&](const Tensor& inner) {
      up_(pass, x, inner);
      pass.run(Gelu{inner});
    });
  }

 private:
  Linear up_;
  OutputProjection down_;
};

}  // namespace baton

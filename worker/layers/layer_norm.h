// A norm of the residual stream that also removes the mean, and has a bias.
#pragma once

#include "kernels/layer_norm.h"
#include "worker/layers/rms_norm.h"

namespace baton {

class LayerNorm {
 public:
  explicit LayerNorm(const Scope& scope)
      : weight_(&scope.parameters.vector({(scope / "weight").whole(scope.spec.hidden_size)})),
        bias_(&scope.parameters.vector({(scope / "bias").whole(scope.spec.hidden_size)})),
        epsilon_(scope.spec.norm_epsilon) {}

  Activation operator()(ForwardPass& pass, Residual& x) const {
    Activation out = pass.scratch(x.values_.rows, x.values_.cols);
    pass.run(AddLayerNorm{x.values_, std::exchange(x.pending_, {}), *weight_, *bias_, epsilon_, out});
    return out;
  }

 private:
  const Tensor* weight_;
  const Tensor* bias_;
  float epsilon_;
};

}  // namespace baton

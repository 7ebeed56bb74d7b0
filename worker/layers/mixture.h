// An MLP that is a mixture of experts. docs/experts.md shows what the ranks hold and exchange.
#pragma once

#include <optional>

#include "worker/layers/expert_linear.h"
#include "worker/layers/gated_mlp.h"

namespace baton {

/// The weighted sum of a token's chosen experts, plus the shared one. Every rank routes every token itself.
class Mixture {
 public:
  explicit Mixture(const Scope& scope);

  Shard operator()(ForwardPass& pass, const Tensor& x) const;

 private:
  const ModelSpec& spec_;
  const Partition& partition_;
  int rank_;
  const PackedMatrix* router_;
  const Tensor* choice_bias_;
  std::optional<GatedMlp> shared_;
  ExpertLinear gate_up_, down_;
};

}  // namespace baton

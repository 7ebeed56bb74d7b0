// One linear layer of every expert.
#pragma once

#include <functional>
#include <vector>

#include "kernels/experts.h"
#include "worker/model.h"

namespace baton {

/// This rank's rows of the experts that it holds, computed as one grouped product.
class ExpertLinear {
 public:
  /// Gives a rank's part of the tensor at this place, if it holds the expert.
  using Share = std::function<Slice(const Scope& tensor)>;

  /// The layers are `experts`.N.`name`. With a `gate`, the result is silu(gate(x)) * name(x), and x has a row
  /// for each token; without, x has one for each visit.
  ExpertLinear(const Scope& experts, int inputs, const Share& share, std::string_view name,
               std::string_view gate = {});

  void operator()(ForwardPass& pass, const Tensor& x, const Routes& routes, const Tensor& out) const;
  /// For the rank's own use.
  Activation operator()(ForwardPass& pass, const Tensor& x, const Routes& routes) const;

 private:
  Range held_;
  int outputs_ = 0;
  std::vector<const PackedMatrix*> matrices_;  // of the held experts
};

}  // namespace baton

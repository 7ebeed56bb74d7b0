// Linear layers, split across the ranks by their outputs.
#pragma once

#include <vector>

#include "worker/model.h"

namespace baton {

/// This rank's rows of one or more of the checkpoint's linear layers, computed as one product.
class Linear {
 public:
  /// The slices name layers, without ".weight". With a `gate`, the result is silu(gate(x)) * parts(x).
  Linear(const Scope& scope, int inputs, bool bias, const std::vector<Slice>& parts,
         const std::vector<Slice>& gate = {}, MatrixUse use = MatrixUse::kProduct);

  const PackedMatrix& weights() const { return *weights_; }

  /// This rank's outputs, for its own use.
  void operator()(ForwardPass& pass, const Tensor& x, const Tensor& out) const;
  Activation operator()(ForwardPass& pass, const Tensor& x) const;
  /// This rank's `columns` of a result that the ranks share.
  Shard operator()(ForwardPass& pass, const Tensor& x, const std::vector<Range>& columns, DType dtype) const;

 private:
  const PackedMatrix* weights_;
  const Tensor* bias_;
  const Tensor* gate_bias_;
};

}  // namespace baton

#include "worker/layers/linear.h"

namespace baton {
namespace {

std::vector<Slice> with_suffix(std::vector<Slice> slices, std::string_view suffix) {
  for (Slice& slice : slices) {
    slice.name += suffix;
    if (!slice.other_name.empty()) slice.other_name += suffix;
  }
  return slices;
}

}  // namespace

Linear::Linear(const Scope& scope, int inputs, bool bias, const std::vector<Slice>& parts,
               const std::vector<Slice>& gate, MatrixUse use)
    : weights_(
          &scope.parameters.matrix(inputs, with_suffix(parts, ".weight"), with_suffix(gate, ".weight"), use)),
      bias_(&scope.parameters.vector(bias ? with_suffix(parts, ".bias") : std::vector<Slice>())),
      gate_bias_(&scope.parameters.vector(bias ? with_suffix(gate, ".bias") : std::vector<Slice>())) {}

void Linear::operator()(ForwardPass& pass, const Tensor& x, const Tensor& out) const {
  pass.run(Matmul{x, *weights_, *bias_, *gate_bias_, out});
}

Activation Linear::operator()(ForwardPass& pass, const Tensor& x) const {
  Activation out = pass.scratch(x.rows, weights_->outputs);
  (*this)(pass, x, out);
  return out;
}

Shard Linear::operator()(ForwardPass& pass, const Tensor& x, const std::vector<Range>& columns,
                         DType dtype) const {
  const Shard out = pass.shard(dtype, x.rows, columns.back().end, {columns});
  (*this)(pass, x, out.own());
  return out;
}

}  // namespace baton

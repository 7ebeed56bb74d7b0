#include "worker/layers/expert_linear.h"

namespace baton {

ExpertLinear::ExpertLinear(const Scope& experts, int inputs, const Share& share, std::string_view name,
                           std::string_view gate)
    : held_(experts.partition.experts[experts.rank]) {
  // The held experts come first, so that they lie evenly apart. The others are declared with no rows: that
  // way every rank checks the whole checkpoint, and none takes another's tensors for strays.
  const int count = experts.spec.experts.count;
  const PackedMatrix* first = nullptr;
  for (int i = 0; i < count; ++i) {
    const int expert = (held_.begin + i) % count;
    const auto parts = [&](std::string_view layer) -> std::vector<Slice> {
      if (layer.empty()) return {};
      Slice slice = share(experts / std::to_string(expert) / layer / "weight");
      outputs_ = slice.rows.size();
      if (!held_.contains(expert)) slice.rows = {};
      return {slice};
    };
    const PackedMatrix& matrix = experts.parameters.matrix(inputs, parts(name), parts(gate));
    if (i == 0) first = &matrix;
    if (held_.contains(expert)) matrices_.push_back(&matrix);
  }
  experts.parameters.make_alike(*first);
}

void ExpertLinear::operator()(ForwardPass& pass, const Tensor& x, const Routes& routes,
                              const Tensor& out) const {
  if (held_.empty()) return;
  const PackedMatrix& first = *matrices_[0];
  const int64_t stride = matrices_.size() > 1 ? matrices_[1]->data - first.data : 0;
  pass.run(ExpertMatmul{x, first.gated, {first, stride, held_}, routes, out});
}

Activation ExpertLinear::operator()(ForwardPass& pass, const Tensor& x, const Routes& routes) const {
  Activation out = pass.scratch(pass.activation_type(), routes.choices.rows, outputs_, routes.choices.cols);
  (*this)(pass, x, routes, out);
  return out;
}

}  // namespace baton

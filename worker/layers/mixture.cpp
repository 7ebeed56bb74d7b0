#include "worker/layers/mixture.h"

namespace baton {
namespace {

const PackedMatrix& declare_router(const Scope& scope) {
  return scope.parameters.matrix(scope.spec.hidden_size,
                                 {(scope / "gate.weight").whole(scope.spec.experts.count)}, {},
                                 MatrixUse::kFloat32);
}

const Tensor& declare_choice_bias(const Scope& scope) {
  if (!scope.spec.experts.choice_bias) return scope.parameters.vector({});
  return scope.parameters.vector(
      {(scope / "moe_statics.e_score_correction_bias").whole(scope.spec.experts.count)});
}

std::optional<GatedMlp> declare_shared(const Scope& scope) {
  if (scope.spec.experts.shared_size == 0) return std::nullopt;
  return GatedMlp(scope / "shared_experts", scope.partition.shared_intermediate);
}

// A tensor that no other rank holds any of.
Slice sole(const Scope& tensor, int rows) { return {tensor.path, rows, {0, rows}}; }

ExpertLinear declare_gate_up(const Scope& scope) {
  const auto share = [](const Scope& tensor) {
    return tensor.partition.whole_experts ? sole(tensor, tensor.spec.experts.intermediate_size)
                                          : tensor.share(tensor.partition.expert_intermediate);
  };
  return {scope / "experts", scope.spec.hidden_size, share, "up_proj", "gate_proj"};
}

ExpertLinear declare_down(const Scope& scope) {
  const Partition& partition = scope.partition;
  const Range own_inputs = partition.expert_intermediate[scope.rank];
  const auto share = [&](const Scope& tensor) {
    return partition.whole_experts ? sole(tensor, scope.spec.hidden_size)
                                   : OutputProjection::share(tensor, partition.expert_intermediate);
  };
  const int inputs = partition.summed ? own_inputs.size() : scope.spec.experts.intermediate_size;
  return {scope / "experts", inputs, share, "down_proj"};
}

/// The memory of one layer's Routes.
class RouteTables {
 public:
  RouteTables(ForwardPass& pass, int rows, const ExpertsSpec& spec)
      : choices_(pass.scratch(DType::kInt32, rows, spec.per_token)),
        weights_(pass.scratch(DType::kFloat32, rows, spec.per_token)),
        visits_(pass.scratch(DType::kInt32, rows, spec.per_token)),
        sources_(pass.scratch(DType::kInt32, rows, spec.per_token)),
        starts_(pass.scratch(DType::kInt32, 1, spec.count + 1)) {}

  Routes routes() const {
    const int visits = sources_.rows * sources_.cols;
    const Tensor sources{sources_.device, sources_.data, DType::kInt32, 1, visits, visits};
    return {choices_, weights_, visits_, sources, starts_};
  }

 private:
  Activation choices_, weights_, visits_, sources_, starts_;
};

}  // namespace

Mixture::Mixture(const Scope& scope)
    : spec_(scope.spec),
      partition_(scope.partition),
      rank_(scope.rank),
      router_(&declare_router(scope)),
      choice_bias_(&declare_choice_bias(scope)),
      shared_(declare_shared(scope)),
      gate_up_(declare_gate_up(scope)),
      down_(declare_down(scope)) {}

Shard Mixture::operator()(ForwardPass& pass, const Tensor& x) const {
  const ExpertsSpec& experts = spec_.experts;
  const RouteTables tables(pass, x.rows, experts);
  const Routes routes = tables.routes();
  pass.run(RouteTokens{x, *router_, *choice_bias_, experts.normalize, experts.least_sum,
                       pass.scratch(DType::kFloat32, x.rows, experts.count), routes});
  const Activation shared = shared_ ? shared_->own_part(pass, x) : Activation(Tensor(), nullptr);

  const DType dtype = pass.activation_type();
  const auto combine = [&](const Tensor& outputs, Range which, Split split) {
    const Shard sum = pass.shard(dtype, x.rows, spec_.hidden_size, split);
    pass.run(CombineExperts{outputs, routes, which, shared, sum.own()});
    return sum;
  };
  if (partition_.summed) {
    return combine(down_(pass, gate_up_(pass, x, routes), routes), partition_.experts[rank_],
                   Split::by_terms());
  }

  const int visits = x.rows * experts.per_token;
  const Range all{0, experts.count};
  if (partition_.whole_experts) {
    const Shard outputs = pass.shard(dtype, visits, spec_.hidden_size, Split::by_rows());
    down_(pass, gate_up_(pass, x, routes), routes, outputs.own());
    return combine(pass.join_ranks(outputs).slice_cols(partition_.hidden[rank_]), all, {partition_.hidden});
  }
  const Shard gated = pass.shard(dtype, visits, experts.intermediate_size, {partition_.expert_intermediate});
  gate_up_(pass, x, routes, gated.own());
  return combine(down_(pass, pass.join_ranks(gated), routes), all, {partition_.hidden});
}

}  // namespace baton

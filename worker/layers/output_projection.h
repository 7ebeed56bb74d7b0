// The product that ends attention or an MLP, whose inputs lie spread over the ranks.
#pragma once

#include <vector>

#include "worker/layers/linear.h"

namespace baton {

/// The ranks exchange their inputs and each makes its share of the outputs, so no sum is ever cut. In a
/// summed partition each instead makes one term of all the outputs from its own inputs, which saves an
/// exchange.
class OutputProjection {
 public:
  /// `inputs` holds each rank's columns.
  OutputProjection(const Scope& layer, const std::vector<Range>& inputs, bool bias)
      : partition_(layer.partition), inputs_(inputs), linear_(declare(layer, inputs, bias)) {}

  /// `write_inputs(own)` must fill this rank's columns of the inputs.
  Shard operator()(ForwardPass& pass, int rows, const auto& write_inputs) const {
    return with_inputs(pass, rows, write_inputs, [&](const Tensor& inputs) {
      const Split split = partition_.summed ? Split::by_terms() : Split{partition_.hidden};
      const Shard out = pass.shard(pass.activation_type(), rows, partition_.hidden.back().end, split);
      linear_(pass, inputs, out.own());
      return out;
    });
  }

  /// The same columns, or the same term, for this rank to add to before it is exchanged.
  Activation own_part(ForwardPass& pass, int rows, const auto& write_inputs) const {
    return with_inputs(pass, rows, write_inputs, [&](const Tensor& inputs) { return linear_(pass, inputs); });
  }

  /// This rank's part of such a layer's weights.
  static Slice share(const Scope& layer, const std::vector<Range>& inputs) {
    if (!layer.partition.summed) return layer.share(layer.partition.hidden);
    Slice slice = layer.whole(layer.spec.hidden_size);
    slice.first_column = inputs[layer.rank].begin;
    slice.total_columns = inputs.back().end;
    return slice;
  }

 private:
  static Linear declare(const Scope& layer, const std::vector<Range>& inputs, bool bias) {
    if (!layer.partition.summed) return {layer, inputs.back().end, bias, {share(layer, inputs)}};
    // One term holds the bias.
    return {layer, inputs[layer.rank].size(), bias && layer.rank == 0, {share(layer, inputs)}};
  }

  auto with_inputs(ForwardPass& pass, int rows, const auto& write_inputs, const auto& multiply) const {
    if (partition_.summed) {
      const Activation own = pass.scratch(rows, linear_.weights().inputs);
      write_inputs(own);
      return multiply(own);
    }
    const Shard inputs = pass.shard(pass.activation_type(), rows, inputs_.back().end, {inputs_});
    write_inputs(inputs.own());
    return multiply(pass.join_ranks(inputs));
  }

  const Partition& partition_;
  const std::vector<Range>& inputs_;
  Linear linear_;
};

}  // namespace baton

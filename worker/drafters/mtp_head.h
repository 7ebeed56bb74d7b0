// ERNIE 4.5's multi-token prediction: from a position's hidden state and the next token, the one after that.
#pragma once

#include "worker/models/decoder.h"

namespace baton {

/// The hidden states that a cache layer holds, a row for each slot.
inline Tensor kept_states(Device& device, const KvLayer& layer) {
  const auto stride = static_cast<int64_t>(layer.head_bytes / layer.block_size / size_of(layer.dtype));
  return {&device, layer.data, layer.dtype, layer.blocks * layer.block_size, layer.head_dim, stride};
}

/// It borrows the main model's embedding, final norm and output head. Its first cache layer is its block's,
/// and a second holds the hidden states that it reads.
class MtpHead final : public ModelForCausalLM {
 public:
  MtpHead(const ModelSpec& spec, const Placement& placement)
      : ModelForCausalLM(spec, placement),
        columns_(root().partition.hidden),
        embedding_norm_(root() / "model.mtp_emb_norm.0"),
        hidden_norm_(root() / "model.mtp_hidden_norm.0"),
        projection_(root(), 2 * spec.hidden_size, false,
                    {(root() / "model.mtp_linear_proj.0").share(columns_)}),
        block_(root() / "model.mtp_block.0", 0) {}

  static std::unique_ptr<ModelForCausalLM> build(const ModelSpec& spec, const Placement& placement) {
    return std::make_unique<MtpHead>(spec, placement);
  }

  /// Null while there is none.
  void attach(const ModelForCausalLM* main) { main_ = dynamic_cast<const Decoder*>(main); }

  Activation forward(ForwardPass& pass) const override {
    Residual x = project(pass);
    x += pass.join_ranks(block_.attention(pass, block_.attention_norm(pass, x)));
    x.keep_wanted_rows(pass);
    x += pass.join_ranks(block_.mlp(pass, block_.mlp_norm(pass, x)));
    return main_->norm()(pass, x);
  }

  Shard compute_logits(ForwardPass& pass, const Tensor& hidden) const override {
    return main_->compute_logits(pass, hidden);
  }

 private:
  Residual project(ForwardPass& pass) const {
    const int rows = pass.inputs().rows, size = spec().hidden_size;
    Residual embedded = main_->vocabulary().embed(pass);
    Activation states = pass.scratch(rows, size);
    pass.run(GatherRows{kept_states(parameters().device(), pass.cache(1)), pass.inputs().slots, states});
    Residual previous(std::move(states));

    const Activation joined = pass.scratch(rows, 2 * size);
    pass.run(GatherRows{.x = embedding_norm_(pass, embedded), .out = joined.slice_cols({0, size})});
    pass.run(GatherRows{.x = hidden_norm_(pass, previous), .out = joined.slice_cols({size, 2 * size})});
    Activation out = pass.scratch(rows, size);
    pass.run(GatherRows{.x = pass.join_ranks(projection_(pass, joined, columns_, pass.activation_type())),
                        .out = out});
    return Residual(std::move(out));
  }

  const std::vector<Range>& columns_;
  RmsNorm embedding_norm_, hidden_norm_;
  Linear projection_;
  Decoder::Block block_;
  const Decoder* main_ = nullptr;
};

}  // namespace baton

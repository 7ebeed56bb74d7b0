// The decoder that Llama and its relatives share. They differ only in their ModelSpec.
#pragma once

#include <memory>
#include <vector>

#include "worker/layers/feed_forward.h"
#include "worker/layers/rms_norm.h"
#include "worker/layers/self_attention.h"
#include "worker/layers/vocabulary.h"

namespace baton {

class Decoder final : public ModelForCausalLM {
 public:
  Decoder(const ModelSpec& spec, const Placement& placement)
      : ModelForCausalLM(spec, placement),
        vocabulary_(root() / "model.embed_tokens", root() / "lm_head"),
        norm_(root() / "model.norm") {
    for (int layer = 0; layer < spec.layers; ++layer) {
      blocks_.emplace_back(root() / "model.layers" / std::to_string(layer), layer);
    }
  }

  static std::unique_ptr<ModelForCausalLM> build(const ModelSpec& spec, const Placement& placement) {
    return std::make_unique<Decoder>(spec, placement);
  }

  Activation forward(ForwardPass& pass) const override {
    Residual x = vocabulary_.embed(pass);
    for (const Block& block : blocks_) {
      x += pass.join_ranks(block.attention(pass, block.attention_norm(pass, x)));
      if (&block == &blocks_.back()) x.keep_wanted_rows(pass);  // the others have left their KV
      x += pass.join_ranks(block.mlp(pass, block.mlp_norm(pass, x)));
    }
    return norm_(pass, x);
  }

  Shard compute_logits(ForwardPass& pass, const Tensor& hidden) const override {
    return vocabulary_.logits(pass, hidden);
  }

  const Vocabulary& vocabulary() const { return vocabulary_; }
  const RmsNorm& norm() const { return norm_; }

  struct Block {
    Block(const Scope& scope, int layer)
        : attention_norm(scope / "input_layernorm"),
          mlp_norm(scope / "post_attention_layernorm"),
          attention(scope / "self_attn", scope.spec.windows[layer]),
          mlp(scope / "mlp", layer) {}

    RmsNorm attention_norm, mlp_norm;
    SelfAttention attention;
    FeedForward mlp;
  };

 private:
  Vocabulary vocabulary_;
  std::vector<Block> blocks_;
  RmsNorm norm_;
};

}  // namespace baton

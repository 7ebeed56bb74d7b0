// GPT-2: learned positions, LayerNorm, an MLP with no gate, and biases everywhere.
#include <cmath>

#include "worker/config_keys.h"
#include "worker/layers/gelu_mlp.h"
#include "worker/layers/layer_norm.h"
#include "worker/layers/position_table.h"
#include "worker/layers/self_attention.h"
#include "worker/layers/vocabulary.h"
#include "worker/registry.h"

namespace baton {
namespace {

class Gpt2 final : public ModelForCausalLM {
 public:
  Gpt2(const ModelSpec& spec, const Placement& placement)
      : ModelForCausalLM(spec, placement),
        positions_(root() / "model.embed_positions"),
        vocabulary_(root() / "model.embed_tokens", root() / "lm_head"),
        norm_(root() / "model.ln_f") {
    for (int layer = 0; layer < spec.layers; ++layer)
      blocks_.emplace_back(root() / "model.h" / std::to_string(layer));
  }

  Activation forward(ForwardPass& pass) const override {
    Residual x = vocabulary_.embed(pass);
    const Activation positions = positions_(pass);
    x += positions;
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

 private:
  struct Block {
    explicit Block(const Scope& scope)
        : attention_norm(scope / "ln_1"),
          mlp_norm(scope / "ln_2"),
          attention(scope / "attn", 0),
          mlp(scope / "mlp.c_fc", scope / "mlp.c_proj") {}

    LayerNorm attention_norm, mlp_norm;
    SelfAttention attention;
    GeluMlp mlp;
  };

  PositionTable positions_;
  Vocabulary vocabulary_;
  std::vector<Block> blocks_;
  LayerNorm norm_;
};

// The shape, under the keys of the other decoders. transformers accepts four of those here too.
Json usual_keys(const ConfigKeys& config) {
  Json::Object keys{{"vocab_size", config["vocab_size"]},
                    {"rms_norm_eps", config.positive("layer_norm_epsilon")},
                    {"tie_word_embeddings", config["tie_word_embeddings"]},
                    {"quantization_config", config["quantization_config"]},
                    {"rope_theta", 10000}};
  const auto add = [&](const char* usual, const char* own) {
    const int value = config.count(config.has(usual) ? usual : own);
    keys.emplace_back(usual, value);
    return value;
  };
  add("num_hidden_layers", "n_layer");
  add("max_position_embeddings", "n_positions");
  const int hidden = add("hidden_size", "n_embd"), heads = add("num_attention_heads", "n_head");
  if (hidden % heads != 0) reject("n_embd ({}) is no multiple of n_head ({})", hidden, heads);
  keys.emplace_back("intermediate_size", config.has("n_inner") ? config.count("n_inner") : 4 * hidden);
  return keys;
}

ModelSpec describe(const Json& file) {
  const Json no_defaults, defaults = Json::parse(R"({
    "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
    "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "scale_attn_weights": true,
    "tie_word_embeddings": true})");
  const ConfigKeys config(file, defaults);
  const std::string& activation = config["activation_function"].as_string("activation_function");
  if (activation != "gelu_new" && activation != "gelu_fast" && activation != "gelu_pytorch_tanh")
    reject("activation_function is '{}'; expected gelu_new, gelu_fast or gelu_pytorch_tanh", activation);

  ModelSpec spec = parse_model_spec(ConfigKeys(usual_keys(config), no_defaults));
  spec.qkv_bias = spec.output_bias = spec.mlp_bias = spec.learned_positions = true;
  spec.rope.inverse_frequencies.assign(spec.head_dim / 2, 0);  // nothing turns
  const float scale =
      config.flag("scale_attn_weights") ? 1 / std::sqrt(static_cast<float>(spec.head_dim)) : 1;
  for (int layer = 1; layer <= spec.layers; ++layer)
    spec.score_scales.push_back(config.flag("scale_attn_by_inverse_layer_idx") ? scale / layer : scale);
  spec.layout = {.prefix = "transformer.",
                 .skipped = {".attn.bias", ".attn.masked_bias"},  // the causal mask
                 .renames = {{".wte.", ".embed_tokens."},
                             {".wpe.", ".embed_positions."},
                             {".attn.c_proj.", ".attn.o_proj."}},
                 .fused = {{"c_attn", {{"q_proj"}, {"k_proj"}, {"v_proj"}}}},
                 .transposed = {"model.h."}};
  return spec;
}

std::unique_ptr<ModelForCausalLM> build(const ModelSpec& spec, const Placement& placement) {
  return std::make_unique<Gpt2>(spec, placement);
}

const bool kRegistered = ModelRegistry::add("GPT2LMHeadModel", {describe, build});

}  // namespace
}  // namespace baton

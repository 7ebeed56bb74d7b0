// ERNIE 4.5: Llama's block, but RoPE turns adjacent elements. Its files come from PyTorch or from Paddle.
#include "worker/models/ernie.h"

#include <charconv>

#include "worker/config_keys.h"
#include "worker/models/decoder.h"
#include "worker/registry.h"

namespace baton {
namespace {

ModelSpec describe(const Json& file) {
  const Json defaults = Json::parse(R"({
    "vocab_size": 103424, "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 18,
    "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5, "rope_theta": 500000, "tie_word_embeddings": true})");
  ModelSpec spec = parse_ernie_spec(ConfigKeys(file, defaults));
  spec.architecture = "Ernie4_5ForCausalLM";  // under either name, so that equal weights have one numerics id
  return spec;
}

const bool kRegistered = ModelRegistry::add("Ernie4_5ForCausalLM", {describe, Decoder::build}) &&
                         ModelRegistry::add("Ernie4_5_ForCausalLM", {describe, Decoder::build});

// Paddle writes `dtype`, and transformers wrote `torch_dtype` until 4.56. The architecture's name and the
// tensors' names tell nothing: either layout has been published with each.
bool is_from_paddle(const ConfigKeys& config) {
  if (!config.has("dtype") || config.has("torch_dtype")) return false;
  if (!config.has("transformers_version")) return true;
  const std::string& text = config["transformers_version"].as_string("transformers_version");
  const char* end = text.data() + text.size();
  std::pair<int, int> version;
  if (const char* dot = std::from_chars(text.data(), end, version.first).ptr; dot != end)
    std::from_chars(dot + 1, end, version.second);
  return version < std::pair(4, 56);
}

}  // namespace

ModelSpec parse_ernie_spec(const ConfigKeys& config) {
  ModelSpec spec = parse_model_spec(config);
  spec.qkv_bias = spec.output_bias = spec.mlp_bias = config.flag("use_bias");
  if (config.has("ori_vocab_size")) spec.real_tokens = config.count("ori_vocab_size", spec.vocab_size);
  spec.layout = {
      .prefix = "ernie.",
      .skipped = {"mtp"},
      .fused = {{"qkv_proj", {{"q_proj", spec.heads}, {"k_proj", spec.kv_heads}, {"v_proj", spec.kv_heads}}},
                {"up_gate_proj", {{"gate_proj"}, {"up_proj"}}}},  // the gate is first, despite the name
      .paired_head_dim = spec.head_dim,
      .u16_is_bfloat16 = true};
  if (is_from_paddle(config)) {
    spec.layout.transposed = {"model.layers."};
    if (!spec.tied_embeddings) spec.layout.transposed.emplace_back("lm_head.");
  }
  return spec;
}

}  // namespace baton

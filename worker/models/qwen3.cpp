// Qwen3: each query and key head is normalised before it is rotated.
#include "worker/config_keys.h"
#include "worker/models/decoder.h"
#include "worker/registry.h"

namespace baton {
namespace {

ModelSpec describe(const Json& file) {
  const Json defaults = Json::parse(R"({
    "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-6, "rope_theta": 10000, "sliding_window": 4096, "max_window_layers": 28})");
  const ConfigKeys config(file, defaults);
  ModelSpec spec = parse_model_spec(config);
  spec.qk_norm = true;
  spec.qkv_bias = spec.output_bias = config.flag("attention_bias");
  spec.windows = parse_windows(config, spec.layers);
  return spec;
}

const bool kRegistered = ModelRegistry::add("Qwen3ForCausalLM", {describe, Decoder::build});

}  // namespace
}  // namespace baton

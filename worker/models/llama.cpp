// Llama 2 and 3, and models of the same build such as SmolLM2.
#include "worker/config_keys.h"
#include "worker/models/decoder.h"
#include "worker/registry.h"

namespace baton {
namespace {

ModelSpec describe(const Json& file) {
  const Json defaults = Json::parse(R"({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 10000})");
  const ConfigKeys config(file, defaults);
  ModelSpec spec = parse_model_spec(config);
  spec.qkv_bias = spec.output_bias = config.flag("attention_bias");
  spec.mlp_bias = config.flag("mlp_bias");
  return spec;
}

const bool kRegistered = ModelRegistry::add("LlamaForCausalLM", {describe, Decoder::build});

}  // namespace
}  // namespace baton

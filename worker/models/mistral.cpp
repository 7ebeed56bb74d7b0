// Mistral: Llama's block, with a sliding window in every layer or in those that layer_types lists.
#include "worker/config_keys.h"
#include "worker/models/decoder.h"
#include "worker/registry.h"

namespace baton {
namespace {

ModelSpec describe(const Json& file) {
  const Json defaults = Json::parse(R"({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-6, "rope_theta": 10000, "sliding_window": 4096})");
  const ConfigKeys config(file, defaults);
  ModelSpec spec = parse_model_spec(config);
  spec.windows = parse_windows(config, spec.layers, 0);
  return spec;
}

const bool kRegistered = ModelRegistry::add("MistralForCausalLM", {describe, Decoder::build}) &&
                         ModelRegistry::add("MinistralForCausalLM", {describe, Decoder::build});

}  // namespace
}  // namespace baton

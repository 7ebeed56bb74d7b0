// ERNIE 4.5 MoE: a bias steers the choice of experts but not their weights. Shared experts see every token.
#include "worker/config_keys.h"
#include "worker/experts_spec.h"
#include "worker/models/decoder.h"
#include "worker/models/ernie.h"
#include "worker/registry.h"

namespace baton {
namespace {

Json defaults_for(const Json& file) {
  Json defaults = Json::parse(R"({
    "vocab_size": 103424, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 28,
    "num_attention_heads": 20, "num_key_value_heads": 4, "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5, "rope_theta": 500000, "tie_word_embeddings": true, "moe_num_experts": 64, "moe_k": 6,
    "moe_intermediate_size": 1536, "moe_num_shared_experts": 2, "moe_layer_start_index": 1,
    "moe_layer_end_index": -1, "moe_layer_interval": 1, "moe_norm_min": 1e-12, "moe_gate_act": "softmax",
    "moe_use_aux_free": true})");
  // Paddle's configs, and the -PT ones converted from them, count on FastDeploy's defaults.
  if (file["transformers_version"].is_null()) {
    defaults.set("moe_num_shared_experts", 0);
    defaults.set("moe_layer_start_index", 0);
    defaults.set("tie_word_embeddings", false);
  }
  return defaults;
}

ModelSpec describe(const Json& file) {
  const Json defaults = defaults_for(file);
  const ConfigKeys config(file, defaults);
  ModelSpec spec = parse_ernie_spec(config);
  if (spec.mlp_bias) reject("use_bias is true; expected false in a mixture of experts");
  // As transformers 5 has it in memory.
  spec.layout.renames.push_back({".mlp.gate.moe_statics.", ".mlp.moe_statics."});

  ExpertsSpec& experts = spec.experts;
  experts = parse_experts_spec(file, config, {"moe_num_experts", "num_experts", "n_routed_experts"},
                               {"moe_k", "num_experts_per_tok"});
  if (const std::string& act = config["moe_gate_act"].as_string("moe_gate_act"); act != "softmax")
    reject("moe_gate_act is '{}'; expected softmax", act);
  experts.normalize = true;
  experts.choice_bias = config.flag("moe_use_aux_free");
  experts.least_sum = static_cast<float>(config["moe_norm_min"].as_number("moe_norm_min"));
  experts.shared_size = config.between("moe_num_shared_experts", 0, 64) * experts.intermediate_size;
  const int first = config.between("moe_layer_start_index", 0, 4096);
  const int last = config.between("moe_layer_end_index", -1, 4096);
  const int interval = config.count("moe_layer_interval");
  for (int layer = first; layer < spec.layers && (last == -1 || layer <= last); ++layer) {
    if ((layer + 1) % interval == 0) experts.layers.push_back(layer);
  }
  return spec;
}

const bool kRegistered = ModelRegistry::add("Ernie4_5_MoeForCausalLM", {describe, Decoder::build});

}  // namespace
}  // namespace baton

// Qwen3-MoE: Qwen3's attention, and experts with no shared one.
#include <set>

#include "worker/config_keys.h"
#include "worker/experts_spec.h"
#include "worker/models/decoder.h"
#include "worker/registry.h"

namespace baton {
namespace {

ModelSpec describe(const Json& file) {
  const Json defaults = Json::parse(R"({
    "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
    "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-6, "rope_theta": 10000, "sliding_window": 4096, "num_experts": 128,
    "num_experts_per_tok": 8, "moe_intermediate_size": 768, "decoder_sparse_step": 1, "mlp_only_layers": []})");
  const ConfigKeys config(file, defaults);
  ModelSpec spec = parse_model_spec(config);
  spec.qk_norm = true;
  spec.qkv_bias = spec.output_bias = config.flag("attention_bias");
  // Unlike in Qwen3, a window is for all layers, whatever max_window_layers says.
  if (config.flag("use_sliding_window") && !config.is_cleared("sliding_window"))
    spec.windows.assign(spec.layers, config.count("sliding_window", 1 << 30));

  spec.experts =
      parse_experts_spec(file, config, {"num_experts", "num_local_experts"}, {"num_experts_per_tok"});
  spec.experts.normalize = config.flag("norm_topk_prob");
  std::set<int64_t> dense;
  for (const Json& layer : config["mlp_only_layers"].as_array("mlp_only_layers"))
    dense.insert(layer.as_int("mlp_only_layers"));
  const int step = config.count("decoder_sparse_step");
  for (int layer = step - 1; layer < spec.layers; layer += step) {
    if (!dense.contains(layer)) spec.experts.layers.push_back(layer);
  }
  return spec;
}

const bool kRegistered = ModelRegistry::add("Qwen3MoeForCausalLM", {describe, Decoder::build});

}  // namespace
}  // namespace baton

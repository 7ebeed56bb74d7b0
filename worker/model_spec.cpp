#include "worker/model_spec.h"

#include <fmt/format.h>

#include "worker/config_keys.h"
#include "worker/loader/quantized/decode.h"

namespace baton {

ModelSpec parse_model_spec(const ConfigKeys& config) {
  check_quantization_config(config["quantization_config"]);
  if (config.has("hidden_act")) {
    const std::string& activation = config["hidden_act"].as_string("hidden_act");
    if (activation != "silu" && activation != "swish")
      reject("hidden_act is '{}'; expected silu", activation);
  }
  ModelSpec spec;
  spec.quantization = config["quantization_config"];
  spec.vocab_size = config.count("vocab_size");
  spec.hidden_size = config.count("hidden_size");
  spec.intermediate_size = config.count("intermediate_size");
  spec.layers = config.count("num_hidden_layers", 4096);
  spec.heads = config.count("num_attention_heads", 4096);
  const bool grouped = config.has("num_key_value_heads") && !config.is_cleared("num_key_value_heads");
  spec.kv_heads = grouped ? config.count("num_key_value_heads") : spec.heads;
  if (spec.heads % spec.kv_heads != 0) {
    reject("num_attention_heads ({}) is no multiple of num_key_value_heads ({})", spec.heads, spec.kv_heads);
  }
  const bool sized = config.has("head_dim") && !config.is_cleared("head_dim");
  spec.head_dim = sized ? config.count("head_dim", 4096) : spec.hidden_size / spec.heads;
  if (spec.head_dim == 0 || spec.head_dim % 2 != 0)
    reject("head_dim is {}; rotation needs an even size", spec.head_dim);
  spec.max_positions = config.count("max_position_embeddings", 1 << 30);
  spec.norm_epsilon = config.positive("rms_norm_eps");
  spec.tied_embeddings = config.flag("tie_word_embeddings");
  spec.windows.assign(spec.layers, 0);
  spec.rope = parse_rope_spec(config, spec.head_dim);
  return spec;
}

std::vector<int> parse_windows(const ConfigKeys& config, int layers, std::optional<int> first_layer) {
  std::vector<int> windows(layers, 0);
  if (!(first_layer || config.flag("use_sliding_window")) || config.is_cleared("sliding_window"))
    return windows;
  const int window = config.count("sliding_window", 1 << 30);
  if (!config.has("layer_types")) {
    const int64_t first =
        first_layer ? *first_layer : config["max_window_layers"].as_int("max_window_layers");
    for (int layer = 0; layer < layers; ++layer) windows[layer] = layer >= first ? window : 0;
    return windows;
  }
  const Json::Array& types = config["layer_types"].as_array("layer_types");
  if (std::ssize(types) != layers) reject("layer_types has {} entries for {} layers", types.size(), layers);
  for (int layer = 0; layer < layers; ++layer) {
    const std::string& type = types[layer].as_string("layer_types");
    if (type != "full_attention" && type != "sliding_attention") {
      reject("layer_types holds '{}'; expected full_attention or sliding_attention", type);
    }
    windows[layer] = type == "sliding_attention" ? window : 0;
  }
  return windows;
}

std::string fingerprint(const ModelSpec& spec) {
  // Sizes, biases and ties show in the names and shapes of the weights, which are hashed with them.
  const ExpertsSpec& experts = spec.experts;
  const std::string routing = experts.layers.empty()
                                  ? ""
                                  : fmt::format(" top {} normalized {} by at least {}", experts.per_token,
                                                experts.normalize, experts.least_sum);
  return fmt::format("{} heads {}/{}x{} epsilon {} windows {} rope {} by {} scores by {}{}",
                     spec.architecture, spec.heads, spec.kv_heads, spec.head_dim, spec.norm_epsilon,
                     fmt::join(spec.windows, ","), fmt::join(spec.rope.inverse_frequencies, ","),
                     spec.rope.magnitude, fmt::join(spec.score_scales, ","), routing);
}

}  // namespace baton

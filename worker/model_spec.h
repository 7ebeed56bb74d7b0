// A model's shape, as its config.json gives it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/json.h"
#include "kernels/dtype.h"
#include "worker/loader/checkpoint_layout.h"

namespace baton {

class ConfigKeys;

struct RopeSpec {
  std::vector<float> inverse_frequencies;  // [head_dim / 2], with any scaling applied
  float magnitude = 1;                     // multiplies cos and sin
  int extended_context = 0;                // the context that linear or yarn stretches to; 0 for other types
};

/// The layers whose MLP is a mixture of experts. kernels/experts.h says how a token's experts are chosen.
struct ExpertsSpec {
  std::vector<int> layers;  // ascending; none in a dense model
  int count = 0, per_token = 0;
  int intermediate_size = 0;  // of each
  int shared_size = 0;        // of an MLP that every token goes through as well; 0: there is none
  bool normalize = false;
  float least_sum = 0;
  bool choice_bias = false;
};

struct ModelSpec {
  std::string architecture;
  int vocab_size = 0;
  int hidden_size = 0;
  int intermediate_size = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  float norm_epsilon = 1e-6F;
  bool tied_embeddings = false;
  bool headless = false;  // only hidden states are wanted, so no output head is loaded
  bool qkv_bias = false, output_bias = false, mlp_bias = false;
  bool qk_norm = false;
  std::vector<int> windows;  // for each layer, how many positions a query sees; 0: all
  RopeSpec rope;
  bool learned_positions = false;   // a table of max_positions rows is added to the embedding
  std::vector<float> score_scales;  // for each layer; if empty, 1 / sqrt(head_dim)
  std::optional<int> real_tokens;   // the ids from here on only pad the vocabulary
  CheckpointLayout layout;
  Json quantization;  // quantization_config, or null
  ExpertsSpec experts;
};

/// Reads the keys that all decoders share. Biases, head norms and windows are left off.
ModelSpec parse_model_spec(const ConfigKeys& config);

/// Reads rope_parameters, or the older rope_theta and rope_scaling.
RopeSpec parse_rope_spec(const ConfigKeys& config, int head_dim);

/// Reads sliding_window and the keys that say which layers have it. `first_layer` stands in for
/// use_sliding_window and max_window_layers.
std::vector<int> parse_windows(const ConfigKeys& config, int layers, std::optional<int> first_layer = {});

/// Every field that decides a result, exactly.
std::string fingerprint(const ModelSpec& spec);

}  // namespace baton

#include "worker/footprint.h"

#include <cmath>

#include "worker/model.h"
#include "worker/model_runner_base.h"

namespace baton {
namespace {

std::vector<int> read_ints(const Json& json) {
  std::vector<int> values;
  for (const Json& value : json.as_array()) values.push_back(static_cast<int>(value.as_int()));
  return values;
}

}  // namespace

Footprint Footprint::of(const ModelForCausalLM& model, std::span<const KvLayer> cache,
                        const RunnerSetup& setup) {
  const ModelSpec& spec = model.spec();
  const Parameters& parameters = model.parameters();
  Footprint footprint{.device = parameters.device().numerics(),
                      .dtype = std::string(name_of(parameters.dtype())),
                      .vocabulary = setup.sampled_vocabulary,
                      .max_model_len = setup.config.model.max_model_len.value_or(spec.max_positions),
                      .head_weights = int64_t{spec.vocab_size} * spec.hidden_size,
                      .query_width = spec.heads * spec.head_dim,
                      .weight_bytes = static_cast<int64_t>(parameters.bytes()),
                      .threads = setup.threads,
                      .cores = setup.cores};
  if (std::ssize(setup.cores) > setup.threads) footprint.cores.resize(setup.threads);  // it has a whole node
  int64_t expert_weights = 0;
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.first_alike != nullptr) {
      expert_weights += int64_t{parameter.source.total_rows} * parameter.stored_width();
      if (!parameter.gate)
        footprint.expert_bytes += static_cast<int64_t>(parameters.device().packed_bytes(*parameter.matrix));
      continue;
    }
    if (parameter.matrix == nullptr || parameter.source.name.ends_with("lm_head.weight")) continue;
    const bool embedding = parameter.source.name.ends_with("embed_tokens.weight");
    if (!embedding && !parameter.source.name.ends_with("embed_positions.weight")) {
      footprint.layer_weights += int64_t{parameter.source.total_rows} * parameter.stored_width();
    } else if (!embedding || !spec.tied_embeddings) {
      footprint.weight_bytes -= static_cast<int64_t>(parameters.device().packed_bytes(*parameter.matrix));
    }
  }
  if (expert_weights > 0) {
    const auto active = [&](int64_t all) { return all * spec.experts.per_token / spec.experts.count; };
    footprint.expert_share = 1.0 * spec.experts.per_token / spec.experts.count;
    footprint.layer_weights += active(expert_weights);
    footprint.weight_bytes -= footprint.expert_bytes - active(footprint.expert_bytes);
  }
  for (const KvLayer& layer : cache) {
    footprint.windows.push_back(layer.window);
    footprint.position_bytes += static_cast<int64_t>(layer.block_bytes()) / layer.block_size;
  }
  footprint.position_bytes /= std::ssize(cache);
  return footprint;
}

double Footprint::bytes_for(double rows) const {
  const double chosen = 1 - std::pow(1 - expert_share, rows);
  return static_cast<double>(weight_bytes) + (chosen - expert_share) * static_cast<double>(expert_bytes);
}

void Footprint::merge(const Footprint& other) {
  expert_bytes += other.expert_bytes;
  weight_bytes += other.weight_bytes;
  position_bytes += other.position_bytes;
  threads += other.threads;
  cores.insert(cores.end(), other.cores.begin(), other.cores.end());
}

Json Footprint::to_json() const {
  return Json::Object{{"device", device},
                      {"dtype", dtype},
                      {"vocabulary", vocabulary},
                      {"max_model_len", max_model_len},
                      {"layer_weights", layer_weights},
                      {"head_weights", head_weights},
                      {"query_width", query_width},
                      {"windows", Json::Array(windows.begin(), windows.end())},
                      {"expert_share", expert_share},
                      {"weight_bytes", weight_bytes},
                      {"position_bytes", position_bytes},
                      {"expert_bytes", expert_bytes},
                      {"threads", threads},
                      {"cores", Json::Array(cores.begin(), cores.end())}};
}

Footprint Footprint::from_json(const Json& json) {
  const auto large = [&](std::string_view key) { return json[key].as_int(key); };
  const auto small = [&](std::string_view key) { return static_cast<int>(large(key)); };
  return {.device = json["device"].as_string("device"),
          .dtype = json["dtype"].as_string("dtype"),
          .vocabulary = small("vocabulary"),
          .max_model_len = small("max_model_len"),
          .layer_weights = large("layer_weights"),
          .head_weights = large("head_weights"),
          .query_width = small("query_width"),
          .windows = read_ints(json["windows"]),
          .expert_share = json["expert_share"].as_number("expert_share"),
          .weight_bytes = large("weight_bytes"),
          .position_bytes = large("position_bytes"),
          .expert_bytes = large("expert_bytes"),
          .threads = small("threads"),
          .cores = read_ints(json["cores"])};
}

}  // namespace baton

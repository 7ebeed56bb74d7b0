#include "engine/weights/rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "common/errors.h"

namespace baton {
namespace {

constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxValueBytes = 60;

/// What fingerprint leaves to the names and shapes of the weights.
auto shape_of(const ModelSpec& spec) {
  const ExpertsSpec& experts = spec.experts;
  const int table_rows = spec.learned_positions ? spec.max_positions : 0;
  return std::tuple(spec.vocab_size, spec.hidden_size, spec.intermediate_size, spec.layers, table_rows,
                    spec.headless, spec.tied_embeddings, spec.qkv_bias, spec.output_bias, spec.mlp_bias,
                    spec.qk_norm, spec.real_tokens, experts.layers, experts.count, experts.intermediate_size,
                    experts.shared_size, experts.choice_bias);
}

std::string brief(const Json& value) {
  if (value.is_null()) return "absent";
  const std::string text = value.dump();
  return text.size() > kMaxValueBytes ? std::string(value.kind()) : text;
}

}  // namespace

WeightSeat::Flow resting_flow(const Standing& standing) {
  if (standing.asleep.any() || standing.pause == PauseMode::kKeep) return WeightSeat::Flow::kFrozen;
  return standing.pause ? WeightSeat::Flow::kHolding : WeightSeat::Flow::kOpen;
}

bool must_drain(const Standing& standing, UpdateMode mode) {
  return mode == UpdateMode::kDrain && resting_flow(standing) != WeightSeat::Flow::kFrozen;
}

WeightOutcome combine(std::span<const WeightOutcome> outcomes) {
  using Status = WeightOutcome::Status;
  for (const Status status : {Status::kRefused, Status::kWorkersLost, Status::kNoRoom}) {
    if (const auto found = std::ranges::find(outcomes, status, &WeightOutcome::status);
        found != outcomes.end())
      return *found;
  }
  for (const WeightOutcome& outcome : outcomes) {
    if (outcome.weights_digest != outcomes.front().weights_digest)
      return {Status::kRefused, "the replicas have read different weights"};
  }
  return outcomes.front();
}

std::string difference(const ModelSpec& served, const Json& served_config, const ModelSpec& offered,
                       const Json& offered_config) {
  if (fingerprint(served) == fingerprint(offered) && shape_of(served) == shape_of(offered)) return {};
  std::set<std::string> keys;
  for (const Json* config : {&served_config, &offered_config}) {
    for (const auto& [key, value] : config->as_object()) keys.insert(key);
  }
  std::vector<std::string> changes;
  for (const std::string& key : keys) {
    if (served_config[key] == offered_config[key]) continue;
    changes.push_back(
        fmt::format("{} is {}, not {}", key, brief(offered_config[key]), brief(served_config[key])));
  }
  return fmt::format("describes another model than the one that is served: {}", fmt::join(changes, "; "));
}

void check_version_name(const std::string& name) {
  if (name.size() > kMaxNameBytes)
    reject_field("version", "version has {} bytes; the limit is {}", name.size(), kMaxNameBytes);
  if (std::ranges::any_of(name, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }))
    reject_field("version", "version has a control character");
}

}  // namespace baton

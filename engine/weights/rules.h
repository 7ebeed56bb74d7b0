// The decisions of WeightControl, as functions of plain data. docs/live-weights.md gives them in words.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/executor.h"
#include "engine/weights/weight_seat.h"
#include "worker/model_spec.h"

namespace baton {

/// What becomes of the running requests at a pause.
enum class PauseMode {
  kAbort,
  kWait,  // they run to their end
  kKeep,  // they stand still until it is over
};

enum class UpdateMode {
  kDrain,    // the requests that came before end on the old weights
  kRestart,  // they go on with the new ones, from KV that is computed again
};

/// The parts of a server's memory that can sleep.
struct Tags {
  bool weights = false, kv_cache = false;

  bool any() const { return weights || kv_cache; }
  bool operator==(const Tags&) const = default;
};

/// What the operator has asked for.
struct Standing {
  std::optional<PauseMode> pause;
  Tags asleep;
};

/// How steps flow while no change is under way.
WeightSeat::Flow resting_flow(const Standing& standing);

/// Whether an update has to wait for requests to end. Those that stand still never would, and so restart.
bool must_drain(const Standing& standing, UpdateMode mode);

/// What the outcomes of several replicas come to: the gravest, or a refusal if their weights differ.
WeightOutcome combine(std::span<const WeightOutcome> outcomes);

/// Why weights for `offered` cannot take the place of those for `served`, or an empty string. Each spec comes
/// with the config.json that it was read from.
std::string difference(const ModelSpec& served, const Json& served_config, const ModelSpec& offered,
                       const Json& offered_config);

/// Throws InputError unless `name` is short and printable. An empty one passes.
void check_version_name(const std::string& name);

}  // namespace baton

// What a step must read and compute, from what the ranks really hold. `baton bench` takes its limits from it.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"
#include "kernels/tensor.h"

namespace baton {

struct KvLayer;
class ModelForCausalLM;
struct RunnerSetup;

/// The positions whose keys and values some of `rows` see. A window of 0 is none.
constexpr int64_t positions_read(Range rows, int window) {
  return window == 0 ? rows.end : std::min(rows.end, rows.size() + window - 1);
}

/// The same, summed over the rows one by one.
constexpr int64_t pairs_attended(Range rows, int window) {
  const auto up_to = [window](int64_t end) {
    const int64_t growing = window == 0 ? end : std::min<int64_t>(end, window);
    return growing * (growing + 1) / 2 + (end - growing) * window;
  };
  return up_to(rows.end) - up_to(rows.begin);
}

/// Each rank logs its own at the debug level, as this prefix and to_json.
struct Footprint {
  static constexpr std::string_view kLogPrefix = "footprint ";

  // Equal on every rank.
  std::string device;  // as Device::numerics
  std::string dtype;   // of the checkpoint's weights, as they were loaded
  int vocabulary = 0, max_model_len = 0;
  int64_t layer_weights = 0;  // that every row is multiplied by
  int64_t head_weights = 0;   // that a sampled row is, too
  int query_width = 0;        // of all heads together
  std::vector<int> windows;   // by layer
  double expert_share = 0;    // of a layer's experts, that one row uses

  // A rank's share.
  int64_t weight_bytes = 0;    // that a step of one row reads: an embedding counts only if it is the head
  int64_t position_bytes = 0;  // the KV of one token in one layer
  int64_t expert_bytes = 0;    // of all experts, chosen or not
  int threads = 0;
  std::vector<int> cores;  // one for each thread, or none if they run anywhere

  static Footprint of(const ModelForCausalLM& model, std::span<const KvLayer> cache,
                      const RunnerSetup& setup);
  /// The weights that a step reads, if its rows choose their experts at random.
  double bytes_for(double rows) const;
  /// Adds another rank's share.
  void merge(const Footprint& other);

  Json to_json() const;
  /// Throws InputError.
  static Footprint from_json(const Json& json);
};

}  // namespace baton

// From the times of a workload's calls to its figures, each beside its limit.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "launch/bench/client.h"
#include "launch/bench/limits.h"

namespace baton::bench {

struct Figure {
  std::string name;
  bool is_latency = false;  // in milliseconds; otherwise in tokens a second
  double value = 0;
  std::optional<double> limit;

  /// At most 1, unless the limit is wrong.
  std::optional<double> share() const;
};

struct Machine {
  const Footprint& model;
  Rates rates;
};

/// Without a machine they have no limits.
std::vector<Figure> figures_of(const Workload& workload, std::span<const CallTimes> calls,
                               const std::optional<Machine>& machine);

/// Interpolates between the two nearest of `values`, which are not empty. `share` is from 0 to 1.
double percentile(std::vector<double> values, double share);

}  // namespace baton::bench

// The least time in which a machine could do a workload: the sum, over its ideal steps, of the greater of
// bytes / bandwidth and operations / peak.
#pragma once

#include "launch/bench/workload.h"
#include "worker/footprint.h"

namespace baton::bench {

/// A second's bytes and operations.
struct Rates {
  double bandwidth = 0, peak = 0;
};

struct Cost {
  double bytes = 0, operations = 0;

  double seconds(Rates rates) const { return std::max(bytes / rates.bandwidth, operations / rates.peak); }
};

/// A step that computes positions `rows` of so many sequences, and samples a token for each. It reads the
/// weights once, and the KV that those rows see. Their first `shared` positions are read, and computed, once.
Cost step_cost(const Footprint& model, int sequences, Range rows, int shared = 0);

/// In seconds.
struct IdealTimes {
  double prompts = 0;   // one step for all of them, which also gives each its first token
  double decoding = 0;  // a step for each later token
};

IdealTimes ideal_times(const Workload& workload, const Footprint& model, Rates rates);

}  // namespace baton::bench

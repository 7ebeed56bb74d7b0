// What the router counts. docs/router.md lists it.
#pragma once

#include <span>
#include <string>

#include "engine/metrics/registry.h"
#include "launch/router/placement.h"

namespace baton::router {

class RouterMetrics {
  metrics::Registry registry_;

 public:
  RouterMetrics();
  /// Prometheus text, with the series of the instances that there are now.
  std::string render(std::span<const InstancePtr> instances) const;
  /// The label of one of the next five.
  std::string_view name_of_outcome(const metrics::Value& outcome) const;

  metrics::Value &answered, &hung_up, &failed, &unplaced, &refused;  // how requests ended
  metrics::Value &retries, &without_prefill, &crossings, &prompt_bytes, &matched_bytes;
  metrics::Value &resumed, &stopped, &waiting, &kept_bytes;
  metrics::Value &refused_registrations, &dropped_instances;
  metrics::Histogram& first_byte_seconds;
};

/// The Prometheus texts of replicas as one. Each sample's label `engine` becomes its text's index.
std::string merge_engine_metrics(std::span<const std::string> texts);

}  // namespace baton::router

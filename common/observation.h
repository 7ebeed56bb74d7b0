// Sets a process's log and timeline up as its config says.
#pragma once

#include <string>

#include "common/config.h"
#include "common/log_events.h"
#include "common/timeline.h"

namespace baton {

/// Throws InputError naming the flag of the first value that cannot work.
void check_observability(const ObservabilityConfig& observability);

/// `process` is its name in the log, such as "engine" or "rank 1".
inline void set_up_log(std::string_view process, const Config& config) {
  log::set_up(process, log::parse_level(config.log_level));
  log::set_format(log::parse_format(config.observability.log_format));
}

/// Throws as timeline::start does.
inline void set_up_timeline(const std::string& process, const Config& config) {
  if (config.observability.timeline.empty()) return;
  timeline::start(config.observability.timeline,
                  config.splitwise.enabled() ? config.splitwise.role + ' ' + process : process);
}

}  // namespace baton

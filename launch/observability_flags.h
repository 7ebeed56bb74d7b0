// The flags of the log and the timeline. docs/observability.md explains them.
#pragma once

#include "launch/command_line.h"
#include "launch/flag_group.h"

namespace baton {

/// `Command` is ServeCommand or RouterCommand.
template <class Command>
void add_observability_flags(CLI::App& app, Command& command, std::string& log_level,
                             ObservabilityConfig& observability) {
  FlagGroup flags(app, "Observability");
  flags.value("--log-level", "LEVEL", log_level, "debug, info, warning or error [info]");
  flags.value("--log-format", "FORMAT", observability.log_format,
              "text, or json for an object a line [text]");
  flags.toggle("--enable-log-requests,!--no-enable-log-requests,!--disable-log-requests",
               command.log_requests, "Log each request's id, sizes and times as it ends");
  flags.value("--timeline", "FILE", observability.timeline,
              "Append a trace for Perfetto to this file [none]");
  if constexpr (std::is_same_v<Command, ServeCommand>) {
    double& interval = observability.stats_interval_seconds;
    flags.value("--log-stats-interval", "SECONDS", interval,
                "Between lines on throughput, queue and cache [10]");
    flags.on_flag("--disable-log-stats", "Leave those lines out", [&interval] { interval = 0; });
  }
}

}  // namespace baton

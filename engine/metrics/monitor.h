// What an operator sees of an engine besides vLLM's metrics: the periodic log line, its workers' metrics, and
// its steps in the timeline.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "common/config.h"
#include "engine/metrics/engine_metrics.h"

namespace baton {

/// It has no thread, and the time is passed in. Any thread may ask for its metrics.
class Monitor {
 public:
  /// `who` is as for Engine.
  Monitor(const Config& config, const EngineMetrics& engine, std::string who, Clock::time_point now);

  void on_submit(const StepRequest& step, Clock::time_point now);
  /// Of the oldest step.
  void on_output(Clock::time_point now);
  void on_workers_lost(Clock::time_point now);
  void on_workers_replaced();
  /// Logs the line if it is due.
  void poll(Clock::time_point now);

  std::string metrics() const { return registry_.render(); }

 private:
  struct Step {
    uint64_t id = 0;
    size_t sequences = 0;
    Clock::time_point submitted;
  };

  void log_line(const EngineMetrics::Totals& totals, double seconds) const;

  const EngineMetrics& engine_;
  const std::string who_;
  const int ranks_;
  const std::chrono::duration<double> interval_;

  std::deque<Step> in_flight_;
  Clock::time_point busy_since_, lost_at_;
  Clock::time_point began_;  // the interval
  EngineMetrics::Totals at_beginning_, traced_;
  bool active_ = false;  // in this interval

  metrics::Registry registry_;
  metrics::Value &ready_, &busy_seconds_;
};

}  // namespace baton

// What an engine does about lost workers, but for starting others. docs/failover.md gives the rules.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/executor.h"
#include "engine/metrics/registry.h"
#include "engine/recovery/patience.h"
#include "engine/recovery/suspects.h"

namespace baton {

/// It has no thread and no clock, so it runs in seeded tests. Any thread may ask for its metrics.
class Recovery {
 public:
  /// `who` begins each log line.
  Recovery(Scheduler& scheduler, std::chrono::duration<double> stall_timeout, Clock::time_point now,
           std::string who = "");

  struct Verdict {
    std::optional<WorkerFailure> fatal;  // no others are to be started, and the engine ends with this
    std::optional<SequenceId> culprit;   // the first sequence of a job that must be ended
    std::chrono::milliseconds pause{};   // before the next start
  };
  /// Resets the scheduler. Call it also when a replacement did not start.
  Verdict on_loss(const WorkerFailure& failure, Clock::time_point now);
  void on_replaced(const WorkerInfo& workers, Clock::time_point now);
  void on_commit(std::span<const Progress> progress);

  /// Settles who may run. Call it before planning, and by `deadline`.
  void poll(Clock::time_point now);
  Deadline deadline() const { return probe_ ? Deadline::max() : suspects_.deadline(); }

  std::string metrics() const { return registry_.render(); }

 private:
  void review(Clock::time_point now);

  Scheduler& scheduler_;
  const std::string who_;
  Suspects suspects_;
  Patience patience_;
  /// After a crash, new workers first run a job of our own. If that kills them too, no request is to blame.
  bool probe_due_ = false;
  std::optional<SequenceId> probe_;
  std::optional<Clock::time_point> lost_at_;

  metrics::Registry registry_;
  metrics::Value &kills_, &crashes_, &replacements_, &culprits_;
  metrics::Histogram& outages_;
};

}  // namespace baton

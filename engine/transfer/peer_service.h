// Disaggregation as the engine's loop sees it: the protocol, which is fed by the peer channel and by the
// workers' reports.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/config.h"
#include "engine/executor.h"
#include "engine/metrics/engine_metrics.h"
#include "engine/request_check.h"
#include "engine/scheduler/scheduler.h"
#include "engine/served_model.h"

namespace baton {

/// The base is for an engine with no splitwise role. Any thread may call `port`, `imports` and `metrics`.
class PeerService {
 public:
  virtual ~PeerService() = default;

  virtual int port() const { return 0; }
  /// Whether Request::prefill is heeded.
  virtual bool imports() const { return false; }
  virtual std::string metrics() const { return {}; }

  /// Acts on all that has come. Splitwise documents this, `deadline` and each `on_` method.
  virtual std::vector<Progress> poll(Clock::time_point /*now*/) { return {}; }
  virtual Deadline deadline() const { return Deadline::max(); }
  virtual void on_step(const StepRequest& /*step*/, Clock::time_point /*now*/) {}
  virtual void on_commit(uint64_t /*step*/, std::span<Progress> /*progress*/, Clock::time_point /*now*/) {}

  /// Nothing else may be called between these two, but for `close` and the first again.
  virtual void on_workers_lost(Clock::time_point /*now*/) {}
  virtual void on_workers_replaced(const PoolDescription& /*pool*/) {}
  /// With --dynamic-load-weight.
  virtual void on_hold(bool /*held*/, bool /*frozen*/, Clock::time_point /*now*/) {}
  virtual void on_weights_changed(uint64_t /*digest*/, const std::string& /*numerics_id*/,
                                  Clock::time_point /*now*/) {}

  /// Ends every connection, so that no peer waits for this engine. Only what any thread may call is left.
  virtual void close() {}
};

struct EngineParts {
  const Config& config;
  const ServedModel& model;
  RequestLimits limits;
  Executor& executor;
  Scheduler& scheduler;
  EngineMetrics& metrics;
};

/// Until `close`, other threads call `wake` when there is something to poll. It must not block.
/// Throws InputError if the port cannot be bound.
std::unique_ptr<PeerService> open_peer_service(const EngineParts& engine, std::function<void()> wake);

}  // namespace baton

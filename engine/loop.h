// The engine's thread. It holds the parts, each of which decides one thing, and calls them in turn.
#pragma once

#include <mutex>
#include <random>
#include <stop_token>
#include <thread>

#include "engine/engine.h"
#include "engine/guidance/guide_maker.h"
#include "engine/guidance/masker.h"
#include "engine/health.h"
#include "engine/inbox.h"
#include "engine/metrics/monitor.h"
#include "engine/recovery/recovery.h"
#include "engine/request_check.h"
#include "engine/speculation/speculator.h"
#include "engine/step_reporter.h"
#include "engine/transfer/peer_service.h"
#include "engine/weights/weight_seat.h"

namespace baton {

/// What is public is shared with the other threads, through Engine.
class Engine::Loop {
 public:
  Loop(const Config& config, std::shared_ptr<const ServedModel> served, std::unique_ptr<Executor> workers,
       std::function<void(const WorkerFailure&)> on_failure, const std::string& who);

  void start();
  void stop();

  /// These five as in Engine.
  bool running();
  bool healthy();
  uint64_t fresh_seed();
  void on_step(StepCallback callback) { reporter_.set_callback(std::move(callback)); }
  std::string metrics() const;

  const PeerService& peers() const { return *peers_; }

  const std::shared_ptr<const ServedModel> model;
  const std::unique_ptr<Executor> executor;
  const std::string numerics_id;     // at the start
  const SchedulerLimits scheduling;  // likewise
  const RequestLimits limits;
  GuideMaker guides;
  Inbox inbox{kMaxOpenChoices};
  std::optional<WeightSeat> seat;  // only with --dynamic-load-weight

 private:
  void run();
  /// Returns when the inbox is closed, or with a worker's failure.
  std::optional<WorkerFailure> serve();
  /// Returns when new workers are ready or the engine is stopping, or with the reason to give up. Requests
  /// that arrive meanwhile wait in the inbox.
  std::optional<WorkerFailure> replace_workers(const WorkerFailure& first);

  /// Returns false once the inbox is closed.
  bool read_inbox(std::chrono::milliseconds patience);
  void poll_parts();
  /// Returns false if there is no step to run now.
  bool submit_step();
  void commit(ModelRunnerOutput output);
  void deliver();
  void fail_all(const std::string& error);

  void wake();
  bool dormant() const { return seat && seat->dormant() && executor->replaceable(); }
  Deadline deadline() const;
  std::chrono::milliseconds idle_patience() const;

  const std::function<void(const WorkerFailure&)> on_failure_;
  const std::string who_;
  std::mutex seeds_mutex_;
  std::mt19937_64 seeds_;
  Health health_;
  EngineMetrics metrics_;
  Monitor monitor_;
  Scheduler scheduler_;
  OpenRequests requests_;
  Masker masker_;
  Speculator speculator_;
  Recovery recovery_;
  StepReporter reporter_;
  const std::unique_ptr<PeerService> peers_;
  std::stop_source stopping_;
  std::thread thread_;
};

}  // namespace baton

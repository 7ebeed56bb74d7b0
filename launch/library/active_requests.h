// What both fronts drive: an engine, and the requests that have had no final response, one step at a time.
//
// The engine may be a few steps ahead of the caller. That does not show: a request that is stopped has
// just the tokens of the steps that the caller has taken.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "baton/executor.h"
#include "launch/library/engine_request.h"
#include "launch/library/local_engine.h"
#include "launch/library/outputs.h"
#include "launch/library/statistics.h"
#include "launch/library/step_feed.h"

namespace baton {

struct NewRequest {
  uint64_t id = 0;  // of no active request
  executor::Request request;
  LogitsPostProcessor post_processor;
};

executor::Response error_response(uint64_t id, std::string error);

/// For one thread at a time.
class ActiveRequests {
 public:
  struct Iteration {
    std::vector<executor::Response> responses;
    std::optional<executor::IterationStats> stats;  // if there was a step
    std::vector<executor::RequestStats> requests;   // then, if the config keeps those
  };

  /// Starts the engine. `feed` must outlive it. Throws as LocalEngine does.
  ActiveRequests(Front front, EngineOrder order, const executor::ExecutorConfig& config,
                 const StartOptions& options, StepFeed& feed);
  ActiveRequests(const ActiveRequests&) = delete;
  ActiveRequests& operator=(const ActiveRequests&) = delete;
  ~ActiveRequests() { feed_.close(); }

  int count() const { return static_cast<int>(active_.size()); }
  /// How many more could run at once.
  int room() const { return std::max(engine_.config().scheduler.max_num_seqs - count(), 0); }
  bool contains(uint64_t id) const { return active_.contains(id); }

  /// They reach the scheduler together. Returns the errors of those that cannot run.
  std::vector<executor::Response> add(std::vector<NewRequest> requests);
  /// Takes the next step, if one comes in time, and calls its post-processors.
  Iteration advance(std::chrono::milliseconds patience);
  /// Returns its final response, unless it is not active or has beams. Those come with a later iteration.
  std::optional<executor::Response> stop(uint64_t id);
  /// Requires that it is active.
  executor::Response fail(uint64_t id, std::string error);
  std::vector<executor::Response> fail_all(const std::string& error);

 private:
  struct Active {
    uint64_t serial = 0;
    RequestHandle handle{};
    Outputs outputs;
    LogitsPostProcessor post_processor;
  };

  void submit(NewRequest& asked);
  bool is_stale(const StepFeed::Update& news) const;
  void apply(StepFeed::Update news, Iteration& iteration);
  std::optional<std::string> edit(uint64_t id, const Active& request, LogitsToEdit asked) const;

  const Front front_;
  const int max_beam_width_;
  const bool keeps_request_stats_;
  StepFeed& feed_;
  const LocalEngine engine_;
  Statistics statistics_;
  std::map<uint64_t, Active> active_;
  uint64_t serial_ = 0;
};

}  // namespace baton

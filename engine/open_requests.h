// The requests that an engine has open. Joins the scheduler's sequences to their replies and their metrics.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/engine.h"
#include "engine/metrics/engine_metrics.h"
#include "engine/reply.h"
#include "engine/scheduler/scheduler.h"
#include "engine/steering/pilot.h"
#include "engine/weights/version_log.h"

namespace baton {

/// A checked request on its way to the engine's thread.
struct Submission {
  RequestHandle handle{};
  Request request;
  Lengths lengths;
  Reply reply;
  UpdateCallback on_update;
  Clock::time_point arrived;
  std::function<void()> on_seated;  // may be empty
};

/// An update, and who gets it.
struct Delivery {
  RequestHandle handle{};
  RequestUpdate update;
  std::shared_ptr<UpdateCallback> on_update;
};

/// It has no thread and does no I/O but to log; the time is passed in.
class OpenRequests {
 public:
  /// The two sizes are as in Pilot::Parts. Only requests for logits or beams need them.
  OpenRequests(Scheduler& scheduler, EngineMetrics& metrics, int vocabulary = 0, int sampled_vocabulary = 0)
      : scheduler_(scheduler),
        metrics_(metrics),
        vocabulary_(vocabulary),
        sampled_vocabulary_(sampled_vocabulary) {}

  void add(Submission submission);
  void abort(RequestHandle handle);
  /// Fails the request if these are not the logits that it waits for.
  void resume(RequestHandle handle, std::vector<float> logits, Clock::time_point now);
  /// Aborts the requests that have one of these ids, or with none given, all. Returns each id once.
  std::vector<std::string> abort_named(const std::optional<std::vector<std::string>>& ids);
  /// Fails the request that has this sequence, if any has.
  void fail(SequenceId id, const std::string& error);
  void fail_all(const std::string& error);

  /// From now on updates tell of these weights, in RequestUpdate::versions.
  void set_version(std::string name, std::string numerics_id);

  std::optional<StepRequest> plan(Clock::time_point now);
  /// Passes over the sequences that belong to no request.
  void advance(std::vector<Progress> progress, Clock::time_point now);

  /// The updates that are due. The metrics include them, and a request is closed with its last.
  std::vector<Delivery> take_deliveries(Clock::time_point now);

 private:
  struct Open {
    RequestHandle handle{};
    Lengths lengths;
    Reply reply;
    std::shared_ptr<UpdateCallback> on_update;
    std::vector<SequenceId> sequences;
    std::vector<ChoiceTimeline> timelines;  // for each choice
    bool prompt_counted = false;
    bool touched = false;
    std::string id;
    VersionLog versions;
    std::unique_ptr<Pilot> pilot;  // only for a steered request
    bool beams = false;
    int rounds = 0;  // of the pilot's, those on record
    std::function<void()> on_seated;
  };
  struct Owner {
    Open* request = nullptr;
    int choice = 0;  // 0 for all of a beam search
  };

  void advance(const Owner& owner, Progress progress, Clock::time_point now);
  void record_tokens(Open& request, int choice, int tokens, Clock::time_point now);
  void record_rounds(Open& request, Clock::time_point now);
  void mark_scheduled(SequenceId id, Clock::time_point now);
  void touch(Open& request);
  void record(const Open& request, const RequestUpdate& update, Clock::time_point now);

  Scheduler& scheduler_;
  EngineMetrics& metrics_;
  const int vocabulary_, sampled_vocabulary_;
  std::map<RequestHandle, Open> requests_;
  std::unordered_map<SequenceId, Owner> owners_;
  std::vector<Open*> touched_;         // those that may have an update
  std::string version_, numerics_id_;  // empty unless the weights can change
};

}  // namespace baton

// The engine: takes requests from any thread, and runs them on its workers from a thread of its own.
// It is a library. It needs no HTTP and installs no signal handler.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/config.h"
#include "engine/executor.h"
#include "engine/request.h"
#include "engine/served_model.h"

namespace baton {

class GuideMaker;
class WeightSeat;

enum class RequestHandle : uint64_t {};

/// Called on the engine's thread, in order, so it must not block. It may call back into the engine.
/// If it throws, its request is aborted.
using UpdateCallback = std::function<void(RequestUpdate)>;

/// One step that the workers have run, and the engine's state after it.
struct StepReport {
  int prompt_requests = 0, prompt_rows = 0;  // the requests whose prompts it computed some of, and how much
  int decode_requests = 0, decode_rows = 0;
  int paused_requests = 0;  // that were preempted, and wait
  int blocks = 0, held_blocks = 0, block_size = 0;
};

/// Called on the engine's thread, after all of the step's updates. While it blocks, no further step is
/// planned.
using StepCallback = std::function<void(const StepReport&)>;

class Engine {
 public:
  /// The queue's bound: the choices of all open requests together.
  static constexpr int kMaxOpenChoices = 16384;

  /// `on_failure` is called once, from the engine's thread, if workers are lost for good, also while the
  /// engine is idle: the executor cannot replace them, or they keep dying. Every open request has had its
  /// error by then, and later ones get the same. `who`, such as "replica 1: ", begins its log lines about
  /// workers.
  Engine(const Config& config, std::shared_ptr<const ServedModel> model, std::unique_ptr<Executor> executor,
         std::function<void(const WorkerFailure&)> on_failure = {}, const std::string& who = "");
  /// Ends open requests with an error, then the workers.
  ~Engine();

  const ServedModel& model() const;
  /// It changes with the weights.
  std::string numerics_id() const;
  /// The longest sequence, prompt and output together: the model's context, or less if the pool is smaller.
  int max_model_len() const;

  /// Where peers reach this engine, or 0 if it has no splitwise role.
  int peer_port() const;

  /// Null without LoadConfig::dynamic. A WeightControl (engine/weights/weight_control.h) works through it.
  WeightSeat* weight_seat() const;

  /// Makes a Request::guide, on any thread but the engine's.
  GuideMaker& guides() const;

  /// A seed for a request that came without one.
  uint64_t fresh_seed();

  /// Throws InputError, naming the field, unless the engine can run `request`: its length, token ids,
  /// sampling ranges and counts.
  void check(const Request& request) const;

  /// Checks and queues. Returns nothing when the queue is full, and then never calls back.
  std::optional<RequestHandle> submit(Request request, UpdateCallback on_update);
  /// The same. `on_seated` is called on the engine's thread, and must not block, as the request stops waiting
  /// in the queue. It may be called again, or not at all if the request needs no step.
  std::optional<RequestHandle> submit(Request request, UpdateCallback on_update,
                                      std::function<void()> on_seated);
  /// Ends the request's open choices with kAbort. Does nothing once it has ended.
  void abort(RequestHandle handle);
  /// Answers the request's last LogitsToEdit, with as many logits. Does nothing once the request has ended.
  void resume(RequestHandle handle, std::vector<float> logits);
  /// Calls `submits`. The requests that it submits reach the scheduler together, as a static batch needs.
  void submit_together(const std::function<void()>& submits);
  /// For every later step that has a run. There is one callback at most.
  void on_step(StepCallback callback);

  /// False once the workers are lost for good, or while work is waiting and the loop is stuck.
  bool running() const;
  /// False then too, and while a replacement of the workers has taken more than a few seconds.
  bool healthy() const;
  /// Prometheus text.
  std::string metrics() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace baton

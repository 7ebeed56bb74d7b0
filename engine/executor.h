// The engine's view of its workers: steps go in, outputs come back in the same order.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <variant>

#include "comm/step.h"

namespace baton {

struct WeightOrder;

/// What the workers agreed on at start.
struct WorkerInfo {
  int blocks = 0;         // in the KV pool
  int prefill_chunk = 0;  // prompt tokens a step, unless --max-num-batched-tokens says otherwise
  std::string numerics_id;
  uint64_t weights_digest = 0;
  std::string weights_dtype;
  int swap_blocks = 0;   // that --swap-space holds
  PoolDescription pool;  // has no ranks unless there is a splitwise role
  std::string program;   // the path of a `baton` of this build, on this host; empty if none is known
};

/// A worker died or stalled. The executor runs no more steps, unless its workers are replaced.
struct WorkerFailure {
  std::string message;        // names the rank and the cause
  bool from_outside = false;  // it was killed or stopped, and did not crash, fail or hang by itself
  bool lasting = false;       // other workers would fare no better
};

/// Thrown when that happens during a start.
struct WorkerLost : std::runtime_error {
  WorkerLost(const std::string& message, bool outside) : std::runtime_error(message), from_outside(outside) {}

  bool from_outside;
};

/// What has become of a WeightOrder, on all ranks together.
struct WeightOutcome {
  enum class Status { kDone, kNoRoom, kRefused, kWorkersLost };

  Status status = Status::kDone;
  std::string reason;       // unless it is done
  std::string numerics_id;  // of the weights that were loaded, if any
  uint64_t weights_digest = 0;
};

/// One thread drives submit, submit_masks, await_output and collect.
class Executor {
 public:
  static constexpr int kMaxStepsInFlight = 2;

  /// Ends the workers and waits until they are gone.
  virtual ~Executor() = default;

  virtual const WorkerInfo& info() const = 0;

  /// Queues a step of any size, with fewer than kMaxStepsInFlight uncollected. Does not wait for it to run.
  /// A failure is reported by collect.
  virtual void submit(const StepRequest& step) = 0;
  /// For a step with a masked run: after that step's submit, and before the next step or weight order. If a
  /// masked run has guesses, collect gives the step's preview first, and then, after the masks, its output.
  virtual void submit_masks(const StepMasks& masks) = 0;

  /// Waits for the oldest uncollected step, as long as the workers make progress.
  virtual std::variant<ModelRunnerOutput, WorkerFailure> collect() = 0;

  /// Waits as collect does, and returns true when that has its answer. Returns false at `deadline`, or when
  /// woken; the workers' time without progress adds up over such calls.
  virtual bool await_output(std::chrono::steady_clock::time_point deadline) = 0;
  /// Ends the await_output in progress, or else the next that has to wait. Any thread may call it.
  virtual void wake() = 0;

  /// From now on `listener` gets the ranks' reports, on a thread of the executor's. It must not block.
  virtual void on_transfer_report(const std::function<void(TransferReport)>& /*listener*/) {}

  /// Set once a worker has failed, also while no step was running. Any thread may ask.
  virtual std::optional<WorkerFailure> failure() const = 0;
  /// From now on `listener` is called, on any thread, just after that has been set. It must not block.
  virtual void on_failure(const std::function<void()>& /*listener*/) {}

  /// Queues an order behind the steps, once the last one is settled. Any thread then calls `wake`, which must
  /// not block, when there is reason to poll. After a kSwitch, `info` and replacements have the new weights.
  virtual void order_weights(const WeightOrder& /*order*/, const std::function<void()>& /*wake*/) {}
  /// Moves that order on, and returns its outcome once. Call it a few times a second, too. Workers that fail
  /// or stall over it show in `failure`.
  virtual std::optional<WeightOutcome> poll_weights() {
    return WeightOutcome{WeightOutcome::Status::kRefused, "these workers cannot change their weights"};
  }

  virtual bool replaceable() const { return false; }
  /// Ends all workers and, after `pause`, starts others that know of no step. They compute the same bits, but
  /// `info` describes another pool. Returns why there are none, if so; `stop` is one such reason.
  virtual std::optional<WorkerFailure> replace(std::chrono::milliseconds /*pause*/,
                                               const std::stop_token& /*stop*/) {
    return WorkerFailure{.message = "these workers cannot be replaced", .lasting = true};
  }
};

}  // namespace baton

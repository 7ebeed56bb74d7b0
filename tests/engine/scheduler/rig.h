// A scheduler joined to scripted workers, driven one step at a time from the test's own thread.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/scheduler/scheduler.h"
#include "tests/engine/scripted_executor.h"

namespace baton::test {

/// All that has come back for one sequence.
struct Outcome {
  std::vector<ScoredToken> tokens, prompt;
  int cached_tokens = 0;
  bool ended = false;
  bool stuck = false;

  std::vector<Token> ids() const;
};

/// Ends a sequence at one of its stop tokens, as the engine does. Throws std::runtime_error if the workers
/// object to a step, a step passes a limit or breaks a policy, the pool's audit fails, or work is left and
/// none is planned.
class Rig {
 public:
  Rig(const SchedulerLimits& limits, Script script);

  std::vector<SequenceId> add(const Job& job, int choices = 1);
  void abort(SequenceId id);
  void reset(Scheduler::Workers workers);

  /// Plans and submits one step. Returns false if there is none, or two are in flight.
  bool plan();
  /// Runs and commits the oldest step. Returns false if none is in flight.
  bool collect();
  /// What one turn of the engine's loop does. Returns false when there is nothing left to do.
  bool turn();
  /// Turns until then, and checks that neither the scheduler nor the workers hold anything.
  void drain();

  /// The rows of each step so far that had any.
  std::vector<int> rows() const;
  int total_rows() const;

  Scheduler scheduler;
  std::map<SequenceId, Outcome> outcomes;
  std::vector<StepRequest> steps;

 private:
  void check(const StepRequest& step) const;
  void check_batch(const StepRequest& step);

  SchedulerLimits limits_;
  Script script_;
  std::unique_ptr<ScriptedExecutor> workers_;
  std::map<SequenceId, Job> jobs_;
  /// For each sequence: its job's first. For each of those: the steps planned before it came, and before it
  /// ran.
  std::map<SequenceId, SequenceId> firsts_;
  std::map<SequenceId, size_t> arrivals_, starts_;
  int in_flight_ = 0;
};

/// A choice's outcome in one unshared prefill, with no cache, overlap or pressure.
Outcome alone(const Job& job, int choice, const Script& script);

}  // namespace baton::test

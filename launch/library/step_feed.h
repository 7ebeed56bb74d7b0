// Carries what the engine's thread reports, which must not wait, to a thread that takes one step at a time.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "common/futex.h"
#include "engine/engine.h"

namespace baton {

/// It holds at most what the open requests have been allowed to generate.
class StepFeed {
 public:
  struct Update {
    uint64_t id = 0;
    uint64_t serial = 0;  // tells apart the requests that have had that id
    RequestUpdate update;
  };
  struct Batch {
    std::vector<Update> updates;
    std::optional<StepReport> step;  // they came with it
  };

  void add(Update update);
  void end_step(const StepReport& step);
  /// Makes the present `take` return, or the next.
  void wake();

  /// The oldest step. If none comes in time, what has come without one, such as an error.
  Batch take(std::chrono::milliseconds patience);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Batch> steps_;
  std::vector<Update> since_last_step_;
  Clock::time_point first_came_;  // of those
  bool woken_ = false;
};

}  // namespace baton

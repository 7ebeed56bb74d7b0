// Carries what the engine's thread reports to a thread that takes one step at a time.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "common/futex.h"
#include "engine/engine.h"

namespace baton {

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

  /// Enough to hide a pause of the taker's. A new request's first token queues behind so many steps.
  static constexpr size_t kMaxSteps = 16;

  void add(Update update);
  /// Holds up the engine while the feed is full. The wait is for the program's own callback, so it has no
  /// deadline.
  void end_step(const StepReport& step);
  /// No more will be taken, and nothing waits for that.
  void close();
  /// Makes the present `take` return, or the next.
  void wake();

  /// The oldest step. If none comes in time, what has come without one, such as an error.
  Batch take(std::chrono::milliseconds patience);

 private:
  std::mutex mutex_;
  std::condition_variable changed_, taken_;
  std::deque<Batch> steps_;
  std::vector<Update> since_last_step_;
  Clock::time_point first_came_;  // of those
  bool woken_ = false, closed_ = false;
};

}  // namespace baton

// Whether the engine's thread is getting on, as the other threads see it.
#pragma once

#include <atomic>
#include <chrono>
#include <type_traits>

#include "common/futex.h"

namespace baton {

/// The engine's thread tells it what happens, and any thread may ask.
class Health {
 public:
  explicit Health(std::chrono::duration<double> stall_timeout) : stall_timeout_(stall_timeout) {}

  /// Time spent in `wait` does not count as being stuck: the executor watches the workers' progress.
  template <class Wait>
  std::invoke_result_t<Wait> waiting(Wait wait) {
    busy_since_ = kWaiting;
    auto result = wait();
    busy_since_ = Clock::now();
    return result;
  }

  void on_workers_lost(Clock::time_point now) { brief_until_ = now + kBriefOutage; }
  void on_workers_replaced() { brief_until_ = Deadline::max(); }
  void on_failure() { failed_ = true; }

  /// Whether the workers are lost for good.
  bool failed() const { return failed_; }
  bool in_long_outage(Clock::time_point now) const { return now >= brief_until_.load(); }

  /// A loop that looks overdue may have been suspended along with the caller. So it gets a moment to move on.
  bool stuck() {
    const Clock::time_point since = busy_since_, now = Clock::now();
    if (since == kWaiting || now - since < stall_timeout_) return false;
    if (doubted_since_.load() < since) doubted_since_ = now;
    return now - doubted_since_.load() > std::chrono::seconds(1);
  }

 private:
  static constexpr Clock::time_point kWaiting = Clock::time_point::max();
  /// A replacement that is done in this time costs a client less than a move to another instance would.
  static constexpr std::chrono::seconds kBriefOutage{5};

  const std::chrono::duration<double> stall_timeout_;
  std::atomic<bool> failed_{false};
  std::atomic<Clock::time_point> busy_since_{kWaiting}, doubted_since_{};
  std::atomic<Deadline> brief_until_{Deadline::max()};  // while the workers are being replaced
};

}  // namespace baton

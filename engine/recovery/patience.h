// When to stop replacing workers. Plain data: the time is passed in.
#pragma once

#include <optional>
#include <string>

#include "common/futex.h"

namespace baton {

/// A crash is likely to come again, so few are borne. A kill says nothing of the workers, so any number are,
/// as long as some groups get to be of use.
class Patience {
 public:
  static constexpr int kMostCrashes = 4;
  static constexpr int kMostFruitless = 32;
  /// A group has been of use once it has finished a step, or has been ready for this long.
  static constexpr std::chrono::milliseconds kUsefulLife{100};

  /// Crashes are forgotten once workers have been ready for `steady`, in all, without another.
  Patience(Clock::duration steady, Clock::time_point now) : steady_(steady), ready_since_(now) {}

  void on_workers_ready(Clock::time_point now) { ready_since_ = now; }
  void on_step() { stepped_ = true; }
  /// Of those that no request explains.
  void add_crashes(int count, Clock::time_point now);

  struct Decision {
    std::string give_up;                // why; empty: start another group
    std::chrono::milliseconds pause{};  // before that
  };
  /// For a group that was ready, and for one that did not start.
  Decision on_loss(bool crash, Clock::time_point now);

 private:
  Clock::duration uptime(Clock::time_point now) const;
  int recent_crashes(Clock::time_point now) const;

  Clock::duration steady_;
  std::optional<Clock::time_point> ready_since_;
  Clock::duration earlier_uptime_{}, uptime_at_crash_{};
  bool stepped_ = false;
  int crashes_ = 0, fruitless_ = 0;
};

}  // namespace baton

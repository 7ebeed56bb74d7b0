// Which job, if any, is killing the workers. Plain data: the time is passed in.
//
// A job that had rows in flight at a loss is a suspect until it has computed them. One that is suspect enough
// is put on trial: it runs alone, and is guilty if the workers keep dying of it. Someone else may be killing
// them, though. So a kill counts only if they can live several times as long without the job.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>

#include "common/futex.h"
#include "engine/scheduler/scheduler.h"

namespace baton {

class Suspects {
 public:
  /// A kill from outside weighs 1.
  static constexpr int kCrash = 4;
  static constexpr int kTriedAt = 4;   // of losses without getting on
  static constexpr int kGuiltyAt = 8;  // of losses in a row on trial

  /// Returns the job that is now found guilty, if any. It must be ended.
  std::optional<SequenceId> on_loss(std::span<const Reach> in_flight, bool crash, Clock::time_point now);
  void on_workers_ready(Clock::time_point now) { control_ends_ = now + control_; }
  void on_progress(const Progress& progress);
  void forget_ended(const std::function<bool(SequenceId)>& ended);

  /// Who may run now. It may begin a trial, and stays the same until `deadline` or one of the calls above.
  Restriction restriction(Clock::time_point now);
  Deadline deadline() const { return control_ends_.value_or(Deadline::max()); }

  /// The crashes that have proved to be no job's doing, since the last call.
  int take_unexplained_crashes() { return std::exchange(unexplained_, 0); }

 private:
  struct Suspect {
    std::map<SequenceId, int> marks;  // the positions that its sequences must reach to clear it
    int suspicion = 0, strikes = 0;
    bool crashed = false;  // one of its losses was a crash
  };
  using Entry = std::map<SequenceId, Suspect>::iterator;

  /// A job that goes without being cleared takes the blame for the open crashes with it.
  void dismiss(Entry entry, bool cleared);
  std::optional<SequenceId> next_to_try() const;

  std::map<SequenceId, Suspect> suspects_;  // by job
  std::optional<SequenceId> on_trial_;
  Clock::time_point trial_began_;
  Clock::duration control_{};  // how long the next workers must live before a trial
  std::optional<Deadline> control_ends_;
  int open_crashes_ = 0, unexplained_ = 0;
};

}  // namespace baton

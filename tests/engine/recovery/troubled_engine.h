// The real scheduler and recovery, driven as the engine's loop drives them, on scripted workers that die.
// Time is simulated, and a seed decides everything.
#pragma once

#include <deque>
#include <random>

#include "engine/recovery/recovery.h"
#include "tests/engine/scheduler/rig.h"

namespace baton::test {

using std::chrono::milliseconds;

enum class Death { kKill, kCrash };

class TroubledEngine {
 public:
  explicit TroubledEngine(uint32_t seed);

  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  /// Adds a random job. With `poison`, workers die so whenever they reach one of its positions.
  SequenceId add(std::optional<Death> poison = {});
  /// Workers die so after each of these gaps, whatever they are doing, and while they start.
  void schedule(Death death, int count, const std::function<milliseconds()>& gap);
  /// Until there is no work left and no death to come, or the engine has given up. `busy` adds a job whenever
  /// few are left and deaths are still to come. Throws if a reply differs from its run alone, or a block
  /// leaks.
  void run(bool busy = false);

  std::function<bool(const StepRequest&)> crashes_on;  // besides the poison

  std::set<SequenceId> blamed;
  std::string fatal;
  int losses = 0, failed_starts = 0;
  int rests = 0;  // times that nothing ran though jobs were waiting

 private:
  struct Entry {
    Job job;
    SequenceId first{};
    int choice = 0;
    Outcome outcome;
    std::optional<Death> poison;
    int poisoned_position = 0;
  };

  void start_workers(int blocks);
  void run_step();
  std::optional<Death> poison_in(const StepRequest& step) const;
  /// Moves the time on by that much, or to the next scheduled death, which it returns.
  std::optional<Death> pass(Clock::duration time);
  void lose_workers(Death death);
  void check_end() const;

  std::mt19937 random_;
  Clock::time_point now_;
  SchedulerLimits limits_;
  Scheduler scheduler_{limits_};
  Recovery recovery_{scheduler_, std::chrono::seconds(60), now_};
  std::unique_ptr<ScriptedExecutor> workers_;
  std::deque<StepRequest> in_flight_;
  std::multimap<Clock::time_point, Death> deaths_;
  std::map<SequenceId, Entry> entries_;
};

}  // namespace baton::test

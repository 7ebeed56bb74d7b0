// Makes each step's masks while the workers run its forward pass.
//
// A step waits for its masks, so a slow one would hold up every stream. A sequence whose masks are slow
// therefore sits out until its next one is ready, and one whose mask is late loses its place in that step.
// Neither changes a bit of its output.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/futex.h"
#include "engine/guidance/mask_threads.h"
#include "engine/metrics/registry.h"
#include "engine/scheduler/scheduler.h"

namespace baton {

struct MaskLimits {
  Clock::duration slow = std::chrono::milliseconds(5);    // of a thread's time for one mask
  Clock::duration late = std::chrono::milliseconds(100);  // in which none of a step's masks was finished
  Clock::duration fatal = std::chrono::seconds(10);       // for one mask, after which its request fails
};

/// It belongs to the engine's thread. Any thread may ask for the metrics.
class Masker {
 public:
  struct Hooks {
    std::function<void()> wake;  // from any thread: there is reason to poll
    std::function<void(const StepMasks&)> send;
    std::function<void(SequenceId, const std::string&)> fail;  // ends the sequence's request
  };

  Masker(Scheduler& scheduler, const MaskLimits& limits, Hooks hooks);

  void on_submit(const StepRequest& step);
  void on_preview(const ModelRunnerOutput& preview);
  /// Call it after each submit and commit, when woken, and by the deadline.
  void poll(Clock::time_point now);
  Deadline deadline() const;
  /// While the last step's masks are owed, the workers must be sent nothing else.
  bool owes() const { return step_.has_value(); }
  /// The steps in flight have been dropped.
  void reset();

  /// How many of the drafts may follow a guided sequence's output; all, while a run of it is in flight.
  /// Nothing if it should have no drafts of any kind.
  std::optional<int> admitted(const Sequence& sequence, std::span<const Token> drafts);

  std::string metrics() const { return registry_.render(); }

 private:
  struct Place;
  struct Task;

  struct Track {
    std::shared_ptr<Place> place;
    std::shared_ptr<Task> task;  // the latest. Until it is done, the place is its own.
    int quick_masks_due = 0;     // above 0, the sequence is slow
    bool held = false;           // in the scheduler
  };
  struct MaskedRun {
    SequenceId id{};
    std::vector<Token> drafts;
    std::shared_ptr<Task> task;  // null if the sequence is gone
  };
  struct OwedStep {
    uint64_t id = 0;
    std::vector<MaskedRun> runs;
    bool awaits_preview = false;
    std::optional<Deadline> late;  // set once its masks are begun
    int finished = 0;
  };

  std::shared_ptr<Task> assign(const Sequence& sequence, std::vector<Token> drafts, Clock::time_point now);
  void post_as_slow(const std::shared_ptr<Task>& task);
  void begin_step(Clock::time_point now);
  void send_step();
  void judge(SequenceId id, Track& track);
  void hold(SequenceId id, Track& track, bool held);
  void tend_held(Clock::time_point now);

  Scheduler& scheduler_;
  const MaskLimits limits_;
  const Hooks hooks_;
  std::unordered_map<SequenceId, Track> tracks_;
  std::optional<OwedStep> step_;

  metrics::Registry registry_;
  metrics::Value &made_, &seconds_, &missed_, &slow_sequences_;
  MaskThreads quick_threads_, slow_threads_;
};

}  // namespace baton

// Updates, pauses and puts to sleep one engine, or several replicas as one. It is a library, like the engine:
//
//   KeptCheckpoint first = KeptCheckpoint::at_start(config.load, folder);
//   config.load.copy = first.paths();  // before the workers start
//   Engine engine(config, model, executor);
//   WeightControl control({&engine}, config, folder, std::move(first));
//   control.update({.source = FolderSource{"step-7"}, .version = "7"});
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/weights/kept_checkpoint.h"
#include "engine/weights/rules.h"
#include "engine/weights/seat_group.h"

namespace baton {

/// How long requests may take to end, where a call waits for that.
inline constexpr std::chrono::seconds kDrainTimeout{600};

struct WeightUpdate {
  WeightSource source;
  std::string version;  // empty: see name_version
  UpdateMode mode = UpdateMode::kDrain;
  bool in_place = false;  // never holds two copies, even where they would fit
  Clock::duration drain_timeout = kDrainTimeout;
};

struct UpdateResult {
  WeightVersion version;
  bool in_place = false;
  /// Loading while the old weights served; waiting for requests to end; and with nothing served.
  Clock::duration load_time{}, drain_time{}, stop_time{};
};

struct ControlStatus {
  WeightVersion version;
  Standing standing;
};

/// Any thread but an engine's may call. A call blocks until it has taken effect, and throws InputError or
/// ControlError. Only one at a time may change anything, and another meanwhile is a conflict.
class WeightControl {
 public:
  /// The engines have LoadConfig::dynamic, and must outlive it. `folder` is the model's.
  WeightControl(const std::vector<Engine*>& engines, const Config& config, std::filesystem::path folder,
                KeptCheckpoint first);

  /// All ranks of all engines take the new weights at one step boundary, or the old ones go on serving.
  UpdateResult update(const WeightUpdate& update);

  /// Requests that come during a pause wait for its end.
  void pause(PauseMode mode = PauseMode::kAbort, Clock::duration timeout = kDrainTimeout);
  void resume();
  /// Pauses, unless that is so already, and frees the memory. A pool that peers may have mapped stays.
  void sleep(Tags tags, PauseMode mode = PauseMode::kAbort, Clock::duration timeout = kDrainTimeout);
  /// Brings the present version back. Resumes once nothing sleeps.
  void wake(Tags tags);
  /// Wakes all, with what the present version's folder holds by now, if it had one that is still there.
  void reload();

  /// These three are allowed during any other call.
  std::vector<std::string> abort(const std::optional<std::vector<std::string>>& ids) {
    return seats_.abort(ids);
  }
  ControlStatus status() const;
  /// Before the engines end: makes the call in progress, and all later ones, fail at once.
  void close() { stop_.request_stop(); }

 private:
  std::unique_lock<std::mutex> take_turn();
  UpdateResult apply(const WeightUpdate& update);
  KeptCheckpoint keep(const WeightSource& source);
  void check_config(const KeptCheckpoint& next) const;
  bool stage(const KeptCheckpoint& next, bool in_place);
  void roll_back();
  void drain(Clock::duration timeout);
  void enter_pause(PauseMode mode, Clock::duration timeout);
  void wake_up(Tags tags);
  void settle(const Standing& standing) { settle(standing, version_); }
  void settle(const Standing& standing, WeightVersion version);

  const Config config_;
  const std::filesystem::path folder_;
  std::stop_source stop_;
  const SeatGroup seats_;
  std::mutex turn_;
  KeptCheckpoint kept_;
  std::optional<KeptCheckpoint> stranded_;  // what some workers may hold after a rollback has failed
  mutable std::mutex status_mutex_;         // whoever has the turn writes under it, and may read without
  WeightVersion version_;                   // of `kept_`. After a failed switch, an engine may have another.
  Standing standing_;
};

}  // namespace baton

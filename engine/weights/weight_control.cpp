#include "engine/weights/weight_control.h"

#include "common/errors.h"
#include "common/host.h"
#include "common/log.h"
#include "worker/registry.h"

namespace baton {
namespace {

using Cause = ControlError::Cause;
using Flow = WeightSeat::Flow;
using Kind = WeightOrder::Kind;
using Status = WeightOutcome::Status;

/// Of the host's free memory, a second copy may take this much.
constexpr double kSecondCopyShare = 0.8;

std::vector<WeightSeat*> seats_of(const std::vector<Engine*>& engines) {
  std::vector<WeightSeat*> seats;
  seats.reserve(engines.size());
  for (const Engine* engine : engines) seats.push_back(engine->weight_seat());
  return seats;
}

void require_done(const WeightOutcome& outcome) {
  switch (outcome.status) {
    case Status::kDone: return;
    case Status::kRefused: throw InputError(outcome.reason);
    case Status::kNoRoom: throw ControlError(Cause::kConflict, "not enough memory: " + outcome.reason);
    case Status::kWorkersLost:
      throw ControlError(Cause::kFailure, "the workers were lost twice, last: " + outcome.reason);
  }
}

double seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

WeightControl::WeightControl(const std::vector<Engine*>& engines, const Config& config,
                             std::filesystem::path folder, KeptCheckpoint first)
    : config_(config),
      folder_(std::move(folder)),
      seats_(seats_of(engines), stop_.get_token()),
      kept_(std::move(first)),
      version_(seats_.version()),
      standing_{.asleep = {.weights = version_.name.empty()}} {}

std::unique_lock<std::mutex> WeightControl::take_turn() {
  std::unique_lock turn(turn_, std::try_to_lock);
  if (!turn) throw ControlError(Cause::kConflict, "another update, pause or sleep is under way");
  return turn;
}

ControlStatus WeightControl::status() const {
  const std::lock_guard lock(status_mutex_);
  return {version_, standing_};
}

// A hold that it rests in has been drained before.
void WeightControl::settle(const Standing& standing, WeightVersion version) {
  {
    const std::lock_guard lock(status_mutex_);
    standing_ = standing;
    version_ = std::move(version);
  }
  seats_.set_flow(resting_flow(standing));
}

UpdateResult WeightControl::update(const WeightUpdate& update) {
  check_version_name(update.version);
  const std::unique_lock turn = take_turn();
  return apply(update);
}

UpdateResult WeightControl::apply(const WeightUpdate& update) {
  const Clock::time_point began = Clock::now();
  KeptCheckpoint next = keep(update.source);
  check_config(next);
  const bool staged = stage(next, update.in_place || standing_.asleep.weights);

  const Clock::time_point loaded = Clock::now();
  try {
    if (must_drain(standing_, update.mode)) drain(update.drain_timeout);
  } catch (const ControlError&) {
    seats_.order({.kind = Kind::kDiscard});
    throw;
  }
  seats_.set_flow(Flow::kFrozen);

  const Clock::time_point stopped = Clock::now();
  const WeightOutcome outcome =
      seats_.order({.kind = Kind::kSwitch, .checkpoint = next.paths()}, update.version);
  if (outcome.status != Status::kDone) {
    stranded_ = std::move(next);
    roll_back();
    require_done(outcome);
    BATON_CHECK(false);
  }
  settle({standing_.pause, {.kv_cache = standing_.asleep.kv_cache}}, seats_.version());

  UpdateResult result{version_, !staged, loaded - began, stopped - loaded, Clock::now() - stopped};
  kept_ = std::move(next);
  stranded_.reset();
  log::info(
      "serving version {}, numerics id {}: loaded in {:.3f} s, drained in {:.3f} s, stopped for {:.3f} s{}",
      result.version.name, result.version.numerics_id, seconds(result.load_time), seconds(result.drain_time),
      seconds(result.stop_time), staged ? "" : " to load in place");
  return result;
}

KeptCheckpoint WeightControl::keep(const WeightSource& source) {
  const std::stop_token stop = stop_.get_token();
  if (const auto* memory = std::get_if<SharedMemorySource>(&source))
    return KeptCheckpoint::of(*memory, kept_, stop);
  if (const auto* folder = std::get_if<FolderSource>(&source))
    return KeptCheckpoint::of(*folder, kept_, stop);
  const auto* gpu = std::get_if<GpuSource>(&source);
  if (gpu == nullptr) {
    if (!kept_.folder() && !kept_.paths().weights.empty())
      reject("the present weights came with no folder to read again; give path, shared_memory or cuda_ipc");
    return KeptCheckpoint::of(FolderSource{kept_.folder().value_or(folder_)}, kept_, stop);
  }
  WeightOrder fetch{.kind = Kind::kFetch};
  KeptCheckpoint next = KeptCheckpoint::of(*gpu, kept_, fetch.pieces);
  fetch.checkpoint = next.paths();
  require_done(seats_.order_first(fetch));
  return next;
}

void WeightControl::check_config(const KeptCheckpoint& next) const {
  if (!next.folder()) return;  // it has the present one
  const std::string ours = kept_.paths().config, theirs = next.paths().config;
  const std::string name = *next.folder() / "config.json";
  const auto spec_in = [this](const std::string& file) {
    ModelSpec spec = read_model_spec_file(file);
    spec.headless |= config_.pooling.enabled();
    return spec;
  };
  std::string fault;
  try {
    fault = difference(spec_in(ours), Json::parse_file(ours), spec_in(theirs), Json::parse_file(theirs));
  } catch (const InputError& error) {
    std::string message = error.what();
    if (const size_t at = message.find(theirs); at != std::string::npos)
      message.replace(at, theirs.size(), name);
    throw InputError(message);
  }
  if (!fault.empty()) reject("{} {}", name, fault);
}

// Returns false if the weights have passed the checks that need no loading, and there is no second copy.
bool WeightControl::stage(const KeptCheckpoint& next, bool in_place) {
  const double room = kSecondCopyShare * static_cast<double>(Host().available_memory()) /
                      (seats_.size() * config_.parallel.tensor_parallel_size);
  const WeightOutcome outcome = seats_.order({.kind = Kind::kStage,
                                              .checkpoint = next.paths(),
                                              .check_only = in_place,
                                              .host_room = static_cast<int64_t>(room)});
  if (outcome.status == Status::kDone) return true;
  seats_.order({.kind = Kind::kDiscard});
  if (outcome.status != Status::kNoRoom) require_done(outcome);
  return false;
}

// Some ranks may have dropped the old weights, and some replicas may have the new ones.
void WeightControl::roll_back() {
  Standing standing = standing_;
  if (!standing.asleep.weights) {
    const WeightOutcome outcome =
        seats_.order({.kind = Kind::kSwitch, .checkpoint = kept_.paths()}, version_.name);
    if (outcome.status == Status::kDone) {
      stranded_.reset();
      return settle(standing);
    }
    log::error("the old weights cannot be put back, so the server sleeps until a wakeup or an update: {}",
               outcome.reason);
    standing.asleep.weights = true;
  }
  seats_.order({.kind = Kind::kDropWeights});
  settle(standing);
}

void WeightControl::drain(Clock::duration timeout) {
  if (seats_.set_flow(Flow::kHolding, Clock::now() + timeout)) return;
  seats_.set_flow(resting_flow(standing_));
  throw ControlError(
      Cause::kTimeout,
      fmt::format("requests were still running after {} s, so nothing has changed", seconds(timeout)));
}

void WeightControl::pause(PauseMode mode, Clock::duration timeout) {
  const std::unique_lock turn = take_turn();
  enter_pause(mode, timeout);
}

void WeightControl::enter_pause(PauseMode mode, Clock::duration timeout) {
  if (mode == PauseMode::kAbort) {
    seats_.set_flow(Flow::kFrozen);
    seats_.abort(std::nullopt);
  }
  if (mode != PauseMode::kKeep && !standing_.asleep.any()) drain(timeout);
  // Requests that were kept through a sleep cannot end before the wakeup.
  const bool still_kept =
      standing_.pause == PauseMode::kKeep && standing_.asleep.any() && mode == PauseMode::kWait;
  settle({still_kept ? PauseMode::kKeep : mode, standing_.asleep});
}

void WeightControl::resume() {
  const std::unique_lock turn = take_turn();
  if (standing_.asleep.any() && !version_.name.empty())
    throw ControlError(Cause::kConflict, "the server is asleep; a wakeup resumes it");
  settle({.asleep = standing_.asleep});
}

void WeightControl::sleep(Tags tags, PauseMode mode, Clock::duration timeout) {
  const std::unique_lock turn = take_turn();
  if (!standing_.pause) enter_pause(mode, timeout);
  tags.kv_cache = tags.kv_cache && !config_.splitwise.enabled();
  const Tags before = standing_.asleep;
  settle({standing_.pause, {before.weights || tags.weights, before.kv_cache || tags.kv_cache}});
  if (tags.kv_cache && !before.kv_cache) require_done(seats_.order({.kind = Kind::kDropCache}));
  if (!tags.weights || before.weights) return;
  require_done(seats_.order({.kind = Kind::kDropWeights}));
  if (config_.device.device == "cuda") return;
  try {
    kept_.move_to_disk(stop_.get_token());
  } catch (const InputError& error) {
    log::warning("the engine's copy of the weights stays in memory: {}", error.what());
  }
}

void WeightControl::wake(Tags tags) {
  const std::unique_lock turn = take_turn();
  wake_up(tags);
}

void WeightControl::wake_up(Tags tags) {
  if (tags.weights && standing_.asleep.weights) {
    if (version_.name.empty())
      throw ControlError(Cause::kConflict, "there are no weights to wake yet; send an update");
    const WeightOutcome outcome =
        seats_.order({.kind = Kind::kSwitch, .checkpoint = kept_.paths()}, version_.name);
    if (outcome.status != Status::kDone) seats_.order({.kind = Kind::kDropWeights});
    require_done(outcome);
    stranded_.reset();
    settle({standing_.pause, {.kv_cache = standing_.asleep.kv_cache}});
  }
  if (tags.kv_cache && standing_.asleep.kv_cache) {
    const WeightOutcome outcome = seats_.order({.kind = Kind::kRestoreCache});
    if (outcome.status != Status::kDone) seats_.order({.kind = Kind::kDropCache});
    require_done(outcome);
    settle({standing_.pause, {.weights = standing_.asleep.weights}});
  }
  if (!standing_.asleep.any()) settle({});
}

void WeightControl::reload() {
  const std::unique_lock turn = take_turn();
  std::error_code ignored;
  if (version_.name.empty() || (kept_.folder() && is_directory(*kept_.folder(), ignored))) apply({});
  wake_up({.weights = true, .kv_cache = true});
}

}  // namespace baton

#include "worker/weights/model_changer.h"

#include <malloc.h>

#include <limits>
#include <system_error>

#include "common/host.h"
#include "worker/kv_pool.h"
#include "worker/loader/model_loader.h"
#include "worker/weights/gpu_fetch.h"

namespace baton {
namespace {

using Kind = WeightOrder::Kind;

/// Runs what takes memory, and turns the lack of it into NoRoom.
void take_memory(const std::function<void()>& allocate) {
  try {
    allocate();
  } catch (const DeviceError& error) {
    throw NoRoom(error.what());
  } catch (const std::system_error& error) {
    throw NoRoom(error.what());
  }
}

}  // namespace

ModelChanger::ModelChanger(ModelHolder& holder, const RunnerSetup& setup, Collectives& ranks,
                           const ModelForCausalLM& first)
    : holder_(holder),
      setup_(setup),
      ranks_(ranks),
      device_(first.parameters().device()),
      on_gpu_(device_.own_memory().has_value()),
      dtype_(first.parameters().dtype()),
      numerics_(holder.numerics(first)),
      pulse_(std::chrono::ceil<Clock::duration>(
          std::chrono::duration<double>(setup.config.parallel.stall_timeout_seconds / 8))) {}

void ModelChanger::execute(const WeightOrder& order, const ReportWeights& report) {
  if (order.kind == Kind::kProceed) {
    const std::lock_guard turn(device_lock_);
    return job_.value().proceed();
  }
  job_.reset();
  if (order.kind != Kind::kSwitch || order.checkpoint != staged_from_) staged_.reset();
  switch (order.kind) {
    case Kind::kStage: return stage(order, report);
    case Kind::kSwitch: return switch_over(order, report);
    case Kind::kFetch: return fetch(order, report);
    case Kind::kRestoreCache: return report(report_of([&] { return restore_cache(report); }));
    case Kind::kDropWeights: drop_weights(); break;
    case Kind::kDropCache: holder_.drop_cache(); break;
    case Kind::kDiscard:
    case Kind::kProceed: break;
  }
  ::malloc_trim(0);
  report({});
}

void ModelChanger::stage(const WeightOrder& order, const ReportWeights& report) {
  disposal_ = {};
  const std::optional<DeviceMemory> gpu = device_.own_memory();
  const int64_t room = order.check_only ? -1 : gpu ? usable_bytes(*gpu) : order.host_room;
  staged_from_ = order.checkpoint;
  const auto work = [this, room](SideJob& job) {
    staged_ = load(job, staged_from_, on_gpu_ ? 1 : setup_.threads, room);
    return describe(*staged_);
  };
  job_.emplace(work, report, pulse_, on_gpu_ ? &device_lock_ : nullptr);
}

void ModelChanger::switch_over(const WeightOrder& order, const ReportWeights& report) {
  if (staged_) {
    const WeightReport outcome = describe(*staged_);
    std::unique_ptr<ModelForCausalLM> old = holder_.exchange_model(std::move(staged_));
    // Unmapping takes long enough to be felt in the first step. A GPU frees on the thread that drives it.
    if (!on_gpu_) disposal_ = std::jthread([old = std::move(old)]() mutable { old.reset(); });
    return report(outcome);
  }
  drop_weights();
  const auto work = [this, checkpoint = order.checkpoint](SideJob& job) {
    const std::optional<int64_t> room = on_gpu_ ? std::nullopt : std::optional(Host().available_memory());
    std::unique_ptr<ModelForCausalLM> model = load(job, checkpoint, setup_.threads, room);
    WeightReport outcome = describe(*model);
    job.on_worker_thread([&] { holder_.exchange_model(std::move(model)); });
    return outcome;
  };
  job_.emplace(work, report, pulse_);
}

void ModelChanger::fetch(const WeightOrder& order, const ReportWeights& report) {
  if (ranks_.rank() != 0) return report({});
  const auto work = [this, order](SideJob& job) {
    fetch_from_gpu(device_, order.pieces, order.checkpoint.weights, [&job] { job.progress(); });
    return WeightReport{};
  };
  job_.emplace(work, report, pulse_);
}

WeightReport ModelChanger::restore_cache(const ReportWeights& report) {
  take_memory([&] { holder_.restore_cache([&] { report({.state = WeightReport::State::kWorking}); }); });
  return {};
}

void ModelChanger::drop_weights() {
  disposal_ = {};
  holder_.exchange_model(nullptr);
}

std::unique_ptr<ModelForCausalLM> ModelChanger::load(SideJob& job, const CheckpointCopy& checkpoint,
                                                     int threads, std::optional<int64_t> room) {
  Config config = setup_.config;
  config.load.copy = checkpoint;
  config.load.strategy = "normal";
  return make_model_loader(config)->load_model(
      setup_.folder,
      {.device = &device_,
       .rank = ranks_.rank(),
       .ranks = ranks_.size(),
       .memory_budget = std::numeric_limits<int64_t>::max(),
       .threads = threads,
       .progress = [&job] { job.progress(); },
       .collectives = &ranks_,
       .admit = [&](ModelForCausalLM& model) { admit(job, model, checkpoint.origin, room); },
       .on_device_thread = [&job](const std::function<void()>& task) { job.on_worker_thread(task); }});
}

void ModelChanger::admit(SideJob& job, ModelForCausalLM& model, const std::string& origin,
                         std::optional<int64_t> room) {
  if (const DType dtype = model.parameters().dtype(); dtype != dtype_) {
    reject(
        "{} has {} weights, and this server holds {}; send that type, or start it with a --dtype, to "
        "which it converts any",
        origin, name_of(dtype), name_of(dtype_));
  }
  if (const std::string numerics = holder_.numerics(model); numerics != numerics_)
    reject("{} is of another model: it has '{}', and this server has '{}'", origin, numerics, numerics_);
  if (const auto bytes = static_cast<int64_t>(model.parameters().bytes()); room && bytes > *room) {
    throw NoRoom(fmt::format("rank {} needs {} bytes for the weights, and {} are free", ranks_.rank(), bytes,
                             std::max<int64_t>(0, *room)));
  }
  job.on_worker_thread([&model] { take_memory([&model] { model.allocate_weights(); }); });
}

WeightReport ModelChanger::describe(const ModelForCausalLM& model) const {
  return {.weights_digest = model.weights_digest(), .numerics = numerics_};
}

}  // namespace baton

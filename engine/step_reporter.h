// Engine::on_step: tells the program that holds the engine of each step, after that step's updates.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "common/log.h"
#include "engine/engine.h"
#include "engine/scheduler/scheduler.h"

namespace baton {

/// Any thread may set the callback. The rest is for the engine's thread.
class StepReporter {
 public:
  explicit StepReporter(const Scheduler& scheduler) : scheduler_(scheduler) {}

  void set_callback(StepCallback callback) {
    const auto shared = callback ? std::make_shared<StepCallback>(std::move(callback)) : nullptr;
    const std::lock_guard lock(mutex_);
    callback_ = shared;
  }

  /// Before the scheduler gets it, and forgets the step's runs.
  void on_output(const ModelRunnerOutput& output) {
    if (!output.runs.empty() && callback()) tally_ = scheduler_.oldest_tally();
  }

  /// Once the requests that the step has ended have given back their blocks.
  void on_commit() {
    const std::optional<StepTally> tally = std::exchange(tally_, {});
    if (!tally) return;
    const PoolShape& pool = scheduler_.limits().pool;
    report_ = {.prompt_requests = tally->prompt_jobs,
               .prompt_rows = tally->prompt_rows,
               .decode_requests = tally->decode_jobs,
               .decode_rows = tally->decode_rows,
               .paused_requests = scheduler_.preempted_jobs(),
               .blocks = pool.blocks,
               .held_blocks = scheduler_.stats().held_blocks,
               .block_size = pool.block_size};
  }

  /// Once its updates have gone out.
  void deliver() {
    const std::optional<StepReport> report = std::exchange(report_, {});
    try {
      if (const auto listener = report ? callback() : nullptr) (*listener)(*report);
    } catch (const std::exception& error) {
      log::error("the callback for steps threw: {}", error.what());
    }
  }

 private:
  std::shared_ptr<StepCallback> callback() {
    const std::lock_guard lock(mutex_);
    return callback_;
  }

  const Scheduler& scheduler_;
  std::mutex mutex_;
  std::shared_ptr<StepCallback> callback_;
  std::optional<StepTally> tally_;
  std::optional<StepReport> report_;
};

}  // namespace baton

#include "engine/recovery/replaceable_executor.h"

#include <mutex>

#include "cache_manager/lengths.h"
#include "comm/weight_orders.h"
#include "common/errors.h"
#include "common/log.h"
#include "common/sleep.h"

namespace baton {
namespace {

/// Why streams that `last` ran cannot go on with `next`, or an empty string.
std::string change_of_bits(const WorkerInfo& last, const WorkerInfo& next) {
  if (next.weights_digest != last.weights_digest) {
    return fmt::format(
        "the weights have changed on disk since the start: their digest is {:016x}, not {:016x}",
        next.weights_digest, last.weights_digest);
  }
  if (next.numerics_id == last.numerics_id) return {};
  return fmt::format("new workers would compute other bits: their numerics id is {}, not {}",
                     next.numerics_id, last.numerics_id);
}

class ReplaceableExecutor final : public Executor {
 public:
  ReplaceableExecutor(Config config, StartWorkers start, const std::stop_token& stop)
      : config_(std::move(config)),
        start_(std::move(start)),
        group_(start_(config_, stop)),
        first_(group_->info()),
        info_(first_) {}
  ~ReplaceableExecutor() override { install(nullptr); }

  const WorkerInfo& info() const override { return info_; }
  void submit(const StepRequest& step) override { group_->submit(step); }
  void submit_masks(const StepMasks& masks) override { group_->submit_masks(masks); }
  std::variant<ModelRunnerOutput, WorkerFailure> collect() override { return group_->collect(); }
  bool await_output(std::chrono::steady_clock::time_point deadline) override {
    return group_->await_output(deadline);
  }

  void wake() override {
    const std::lock_guard lock(mutex_);
    if (group_) group_->wake();
  }

  std::optional<WorkerFailure> failure() const override {
    const std::lock_guard lock(mutex_);
    return group_ ? group_->failure() : WorkerFailure{"the workers are being replaced"};
  }

  void on_transfer_report(const std::function<void(TransferReport)>& listener) override {
    on_report_ = listener;
    if (group_) group_->on_transfer_report(listener);
  }
  void on_failure(const std::function<void()>& listener) override {
    on_failure_ = listener;
    if (group_) group_->on_failure(listener);
  }

  void order_weights(const WeightOrder& order, const std::function<void()>& wake) override {
    next_copy_ = order.kind == WeightOrder::Kind::kSwitch ? std::optional(order.checkpoint) : std::nullopt;
    group_->order_weights(order, wake);
  }

  std::optional<WeightOutcome> poll_weights() override {
    std::optional<WeightOutcome> outcome = group_->poll_weights();
    if (next_copy_ && outcome && outcome->status == WeightOutcome::Status::kDone) {
      config_.load.copy = *next_copy_;
      config_.load.strategy = "normal";
      info_ = group_->info();
    }
    return outcome;
  }

  bool replaceable() const override { return true; }

  std::optional<WorkerFailure> replace(std::chrono::milliseconds pause,
                                       const std::stop_token& stop) override {
    install(nullptr);  // first, since the next need their memory and their ports
    sleep_unless_stopped(pause, stop);
    try {
      std::unique_ptr<Executor> group = start_group(stop);
      if (std::string change = change_of_bits(info_, group->info()); !change.empty()) {
        return WorkerFailure{.message = std::move(change), .lasting = true};
      }
      check_pool(group->info());
      info_ = group->info();
      group->on_transfer_report(on_report_);
      group->on_failure(on_failure_);
      install(std::move(group));
      return std::nullopt;
    } catch (const WorkerLost& lost) {
      return WorkerFailure{lost.what(), lost.from_outside};
    } catch (const std::exception& error) {
      return WorkerFailure{error.what()};
    }
  }

 private:
  /// The old group ends outside the lock: its threads may be in a listener that calls `wake`.
  void install(std::unique_ptr<Executor> group) {
    {
      const std::lock_guard lock(mutex_);
      group_.swap(group);
    }
    group.reset();
  }

  std::unique_ptr<Executor> start_group(const std::stop_token& stop) const {
    if (stop.stop_requested()) throw std::runtime_error("the start was cancelled");
    if (!config_.cache.num_blocks_override && !config_.cache.kv_cache_memory_bytes) {
      Config as_before = config_;
      as_before.cache.num_blocks_override = first_.blocks;
      try {
        return start_(as_before, stop);
      } catch (const InputError& error) {
        log::debug("no start with the first pool's {} blocks: {}", first_.blocks, error.what());
      }
    }
    return start_(config_, stop);
  }

  int longest_sequence(const WorkerInfo& workers) const {
    return PoolShape{workers.blocks, config_.cache.block_size}.longest_sequence(*config_.model.max_model_len);
  }

  void check_pool(const WorkerInfo& next) const {
    if (longest_sequence(next) < longest_sequence(first_)) {
      reject(
          "less memory is free than at the start: the KV pool would hold {} tokens, and a sequence may have "
          "{}",
          longest_sequence(next), longest_sequence(first_));
    }
    if (next.blocks < first_.blocks) {
      log::warning("less memory is free than at the start: the KV pool has {} blocks, not {}", next.blocks,
                   first_.blocks);
    }
  }

  Config config_;
  const StartWorkers start_;
  mutable std::mutex mutex_;         // the driving thread changes `group_` under it, and the others read it
  std::unique_ptr<Executor> group_;  // null from the start of a replacement until one has succeeded
  const WorkerInfo first_;
  WorkerInfo info_;
  std::optional<CheckpointCopy> next_copy_;  // if the last order is a switch
  std::function<void(TransferReport)> on_report_;
  std::function<void()> on_failure_;
};

}  // namespace

std::unique_ptr<Executor> start_replaceable_executor(Config config, StartWorkers start,
                                                     const std::stop_token& stop) {
  return std::make_unique<ReplaceableExecutor>(std::move(config), std::move(start), stop);
}

}  // namespace baton

#include "engine/weights/weight_seat.h"

#include "common/errors.h"

namespace baton {

std::string name_version(const std::string& given, uint64_t digest, const WeightVersion& present) {
  if (!given.empty()) return given;
  return digest == present.digest && !present.name.empty() ? present.name : fmt::format("{:016x}", digest);
}

WeightSeat::WeightSeat(const Parts& parts)
    : parts_(parts),
      weights_dropped_(parts.config.load.strategy == "meta"),
      switches_(
          registry_.counter("baton:weight_switches_total", "Times that weights were put in place.", {})),
      holding_(registry_.gauge("baton:holding_requests", "1 while new requests have to wait.", {})) {
  bell_->parts = &parts_;
  const WorkerInfo& workers = parts_.executor.info();
  adopt({.name = weights_dropped_ ? "" : name_version("", workers.weights_digest, {}),
         .numerics_id = workers.numerics_id,
         .digest = workers.weights_digest});
  if (weights_dropped_) enter(Flow::kFrozen);
}

template <class Result, class Task>
std::future<Result> WeightSeat::post(Task task) {
  auto promise = std::make_shared<std::promise<Result>>();
  std::future<Result> future = promise->get_future();
  parts_.inbox.post([this, promise = std::move(promise), task = std::move(task)]() mutable {
    if (!closed_) task(std::move(*promise));
  });
  parts_.executor.wake();
  return future;
}

void WeightSeat::Bell::ring() {
  const std::lock_guard lock(mutex);
  if (parts == nullptr) return;
  parts->inbox.wake();
  parts->executor.wake();
}

std::future<void> WeightSeat::set_flow(Flow flow) {
  return post<void>([this, flow](std::promise<void> reached) {
    if (flow_reached_) flow_reached_->set_value();
    flow_reached_ = std::move(reached);
    enter(flow);
  });
}

std::future<WeightOutcome> WeightSeat::order(WeightOrder order, std::string name) {
  return post<WeightOutcome>(
      [this, order = std::move(order), name = std::move(name)](std::promise<WeightOutcome> outcome) mutable {
        BATON_CHECK(!order_);
        order_ = {std::move(order), std::move(name), std::move(outcome)};
      });
}

std::future<std::vector<std::string>> WeightSeat::abort(std::optional<std::vector<std::string>> ids) {
  return post<std::vector<std::string>>(
      [this, ids = std::move(ids)](std::promise<std::vector<std::string>> aborted) {
        aborted.set_value(parts_.requests.abort_named(ids));
      });
}

WeightVersion WeightSeat::version() const {
  const std::lock_guard lock(version_mutex_);
  return version_;
}

void WeightSeat::enter(Flow flow) {
  flow_ = flow;
  flow == Flow::kOpen ? parts_.scheduler.release_hold() : parts_.scheduler.hold_new_jobs();
  parts_.peers.on_hold(flow != Flow::kOpen, frozen(), Clock::now());
  holding_.set(flow == Flow::kOpen ? 0 : 1);
}

void WeightSeat::poll(Clock::time_point now) {
  const Scheduler& scheduler = parts_.scheduler;
  if (flow_reached_ &&
      (flow_ == Flow::kOpen || (frozen() ? !scheduler.has_steps_in_flight() : scheduler.drained()))) {
    std::exchange(flow_reached_, {})->set_value();
  }
  if (!order_) return;
  if (!std::exchange(order_->sent, true))
    parts_.executor.order_weights(order_->order, [bell = bell_] { bell->ring(); });
  if (const std::optional<WeightOutcome> outcome = parts_.executor.poll_weights()) {
    take_effect(*order_, *outcome, now);
    std::exchange(order_, {})->outcome.set_value(*outcome);
  }
}

void WeightSeat::take_effect(const OpenOrder& done, const WeightOutcome& outcome, Clock::time_point now) {
  using Kind = WeightOrder::Kind;
  if (outcome.status != WeightOutcome::Status::kDone) return;
  switch (done.order.kind) {
    case Kind::kSwitch:
      weights_dropped_ = false;
      adopt({name_version(done.name, outcome.weights_digest, version_), outcome.numerics_id,
             outcome.weights_digest});
      switches_.add(1);
      break;
    case Kind::kDropWeights: weights_dropped_ = true; break;
    case Kind::kDropCache: cache_dropped_ = true; break;
    case Kind::kRestoreCache: cache_dropped_ = false; return;
    default: return;
  }
  BATON_CHECK(frozen() && !parts_.scheduler.has_steps_in_flight());
  parts_.scheduler.reset(Scheduler::Workers::kSame);
  // With no weights it pairs with nobody, so no other instance waits for it.
  parts_.peers.on_weights_changed(weights_dropped_ ? 0 : version_.digest, version_.numerics_id, now);
}

void WeightSeat::adopt(const WeightVersion& version) {
  parts_.requests.set_version(version.name, version.numerics_id);
  const std::lock_guard lock(version_mutex_);
  version_ = version;
}

// An order that was not sent yet is for the next workers.
void WeightSeat::on_workers_lost(const WorkerFailure& failure) {
  if (!order_ || !order_->sent) return;
  std::exchange(order_, {})->outcome.set_value({WeightOutcome::Status::kWorkersLost, failure.message});
}

void WeightSeat::close() {
  closed_ = true;
  flow_reached_.reset();
  order_.reset();
  const std::lock_guard lock(bell_->mutex);
  bell_->parts = nullptr;
}

}  // namespace baton

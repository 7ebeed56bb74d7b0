#include "engine/weights/seat_group.h"

#include <algorithm>
#include <iterator>

#include "common/errors.h"
#include "engine/weights/rules.h"

namespace baton {
namespace {

/// How soon a wait notices the stop.
constexpr std::chrono::milliseconds kGlance{50};

/// A second copy may be what cost the workers their lives.
WeightOrder second_try(WeightOrder order) {
  order.check_only = true;
  return order;
}

}  // namespace

SeatGroup::SeatGroup(std::vector<WeightSeat*> seats, std::stop_token stop)
    : seats_(std::move(seats)), stop_(std::move(stop)) {
  BATON_CHECK(!seats_.empty() && std::ranges::count(seats_, nullptr) == 0);
}

// With no deadline of its own, a wait has the executor's: workers that stall are lost.
template <class Result>
bool SeatGroup::await(const std::future<Result>& future, Deadline deadline) const {
  while (future.wait_until(std::min(deadline, Clock::now() + kGlance)) != std::future_status::ready) {
    if (stop_.stop_requested())
      throw ControlError(ControlError::Cause::kFailure, "the server is shutting down");
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

template <class Result>
Result SeatGroup::take(std::future<Result>& future) const {
  await(future, Deadline::max());
  try {
    return future.get();
  } catch (const std::future_error&) {
    throw ControlError(ControlError::Cause::kFailure, "the engine is not running");
  }
}

bool SeatGroup::set_flow(WeightSeat::Flow flow, Deadline deadline) const {
  std::vector<std::future<void>> reached;
  reached.reserve(seats_.size());
  for (WeightSeat* seat : seats_) reached.push_back(seat->set_flow(flow));
  for (std::future<void>& one : reached) {
    if (!await(one, deadline)) return false;
    take(one);
  }
  return true;
}

WeightOutcome SeatGroup::order(const WeightOrder& order, const std::string& name) const {
  // After a stop or a failure, an earlier order may be open still.
  if (stop_.stop_requested())
    throw ControlError(ControlError::Cause::kFailure, "the server is shutting down");
  std::vector<std::future<WeightOutcome>> pending;
  pending.reserve(seats_.size());
  for (WeightSeat* seat : seats_) pending.push_back(seat->order(order, name));
  for (const std::future<WeightOutcome>& one : pending) await(one, Deadline::max());

  std::vector<WeightOutcome> outcomes;
  for (size_t index = 0; index < seats_.size(); ++index) {
    WeightOutcome& outcome = outcomes.emplace_back(take(pending[index]));
    if (outcome.status != WeightOutcome::Status::kWorkersLost) continue;
    pending[index] = seats_[index]->order(second_try(order), name);
    outcome = take(pending[index]);
  }
  return combine(outcomes);
}

WeightOutcome SeatGroup::order_first(const WeightOrder& order) const {
  return SeatGroup({seats_.front()}, stop_).order(order);
}

std::vector<std::string> SeatGroup::abort(const std::optional<std::vector<std::string>>& ids) const {
  std::vector<std::string> aborted;
  for (WeightSeat* seat : seats_) {
    std::future<std::vector<std::string>> pending = seat->abort(ids);
    std::ranges::move(take(pending), std::back_inserter(aborted));
  }
  return aborted;
}

}  // namespace baton

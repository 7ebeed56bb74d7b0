// The engines that change their weights together. Each call goes to all of them at once, and waits for all.
#pragma once

#include <optional>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/weights/weight_seat.h"

namespace baton {

/// A call that was in order, and could not be carried out. Bad input is an InputError.
class ControlError : public std::runtime_error {
 public:
  enum class Cause {
    kConflict,  // with another call, or with the server's state
    kTimeout,   // requests did not end in time
    kFailure,   // of the workers or of the engine
  };

  ControlError(Cause cause, const std::string& message) : std::runtime_error(message), cause_(cause) {}
  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

/// Every call throws ControlError if an engine has failed, or after `stop`.
class SeatGroup {
 public:
  SeatGroup(std::vector<WeightSeat*> seats, std::stop_token stop);

  int size() const { return static_cast<int>(seats_.size()); }
  WeightVersion version() const { return seats_.front()->version(); }

  /// Returns whether all have reached the flow by the deadline. It is in force either way.
  bool set_flow(WeightSeat::Flow flow, Deadline deadline = Deadline::max()) const;
  /// An engine that loses its workers over the order gives it to the next ones, once.
  WeightOutcome order(const WeightOrder& order, const std::string& name = {}) const;
  /// The same for the first engine alone.
  WeightOutcome order_first(const WeightOrder& order) const;
  std::vector<std::string> abort(const std::optional<std::vector<std::string>>& ids) const;

 private:
  template <class Result>
  bool await(const std::future<Result>& future, Deadline deadline) const;
  template <class Result>
  Result take(std::future<Result>& future) const;

  std::vector<WeightSeat*> seats_;
  std::stop_token stop_;
};

}  // namespace baton

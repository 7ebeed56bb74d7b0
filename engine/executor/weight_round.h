// Gathers the ranks' reports on one WeightOrder, and says what they come to.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "comm/weight_orders.h"
#include "common/futex.h"
#include "engine/executor.h"

namespace baton {

/// Every rank wants its turn: send kProceed, and gather again.
struct Proceed {};
using WeightVerdict = std::variant<Proceed, WeightOutcome, WorkerFailure>;

/// `reports` has one for each rank, and none is kWorking. A refusal outweighs a lack of room.
WeightVerdict judge_reports(std::span<const WeightReport> reports, std::span<const std::string> names);

class WeightRound {
 public:
  WeightRound(std::vector<std::string> names, std::chrono::duration<double> stall_limit);

  /// `wake` is called when the last report has come.
  void begin(std::function<void()> wake, Clock::time_point now);
  /// Any thread may call it.
  void hear(int rank, WeightReport report);
  /// Nothing while a rank is at work. Silence counts only if no step is `running`: those have their own
  /// watch.
  std::optional<WeightVerdict> poll(bool running, Clock::time_point now);

 private:
  struct Rank {
    std::optional<WeightReport> report;
    Clock::duration silence{};
  };

  const std::vector<std::string> names_;
  const std::chrono::duration<double> stall_limit_;
  std::mutex mutex_;
  std::function<void()> wake_;
  std::vector<Rank> ranks_;
  Clock::time_point last_poll_;
};

}  // namespace baton

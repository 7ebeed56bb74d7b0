#include "engine/executor/weight_round.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/errors.h"
#include "engine/executor/rank_plan.h"

namespace baton {
namespace {

using State = WeightReport::State;
using Status = WeightOutcome::Status;

/// The clock runs on while a whole server is suspended, so no one gap counts for more.
constexpr std::chrono::seconds kLongestGap{1};

}  // namespace

WeightVerdict judge_reports(std::span<const WeightReport> reports, std::span<const std::string> names) {
  const auto first = [&](State state) { return std::ranges::find(reports, state, &WeightReport::state); };
  if (const auto failed = first(State::kFailed); failed != reports.end())
    return WorkerFailure{fmt::format("{} failed: {}", names[failed - reports.begin()], failed->reason)};
  if (const auto refused = first(State::kRefused); refused != reports.end())
    return WeightOutcome{Status::kRefused, refused->reason};
  if (const auto full = first(State::kNoRoom); full != reports.end())
    return WeightOutcome{Status::kNoRoom, full->reason};
  if (first(State::kDone) == reports.end()) return Proceed{};
  BATON_CHECK(first(State::kWantsTurn) == reports.end());

  std::vector<RunnerProfile> profiles;
  for (const WeightReport& report : reports)
    profiles.push_back({.weights_digest = report.weights_digest, .numerics = report.numerics});
  const WorkerInfo agreed = agree_on(profiles, names);
  return WeightOutcome{.numerics_id = agreed.numerics_id, .weights_digest = agreed.weights_digest};
}

WeightRound::WeightRound(std::vector<std::string> names, std::chrono::duration<double> stall_limit)
    : names_(std::move(names)), stall_limit_(stall_limit) {}

void WeightRound::begin(std::function<void()> wake, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  wake_ = std::move(wake);
  ranks_.assign(names_.size(), {});
  last_poll_ = now;
}

void WeightRound::hear(int rank, WeightReport report) {
  std::unique_lock lock(mutex_);
  ranks_.at(rank).silence = {};
  if (report.state == State::kWorking) return;
  ranks_[rank].report = std::move(report);
  if (!std::ranges::all_of(ranks_, [](const Rank& one) { return one.report.has_value(); })) return;
  const std::function<void()> wake = wake_;
  lock.unlock();
  wake();
}

std::optional<WeightVerdict> WeightRound::poll(bool running, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  const Clock::duration gap = std::min<Clock::duration>(now - std::exchange(last_poll_, now), kLongestGap);
  std::vector<WeightReport> reports;
  for (size_t index = 0; index < ranks_.size(); ++index) {
    Rank& rank = ranks_[index];
    if (!rank.report && !running) rank.silence += gap;
    if (rank.report) {
      reports.push_back(*rank.report);
    } else if (rank.silence > stall_limit_) {
      return WorkerFailure{fmt::format("{} made no progress with its weights for {} s (--stall-timeout)",
                                       names_[index], stall_limit_.count())};
    }
  }
  if (reports.size() < ranks_.size()) return std::nullopt;
  ranks_.assign(names_.size(), {});
  return judge_reports(reports, names_);
}

}  // namespace baton

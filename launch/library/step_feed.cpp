#include "launch/library/step_feed.h"

#include <utility>

namespace baton {
namespace {

/// A step's report follows its updates at once. Those that have waited this long belong to none.
constexpr std::chrono::milliseconds kStepless{10};

}  // namespace

void StepFeed::add(Update update) {
  const std::lock_guard lock(mutex_);
  if (since_last_step_.empty()) first_came_ = Clock::now();
  since_last_step_.push_back(std::move(update));
}

void StepFeed::end_step(const StepReport& step) {
  std::unique_lock lock(mutex_);
  steps_.push_back({std::exchange(since_last_step_, {}), step});
  changed_.notify_one();
  taken_.wait(lock, [this] { return closed_ || steps_.size() < kMaxSteps; });
}

void StepFeed::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  taken_.notify_one();
}

void StepFeed::wake() {
  {
    const std::lock_guard lock(mutex_);
    woken_ = true;
  }
  changed_.notify_one();
}

StepFeed::Batch StepFeed::take(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [this] { return woken_ || !steps_.empty(); });
  woken_ = false;
  if (steps_.empty() && Clock::now() - first_came_ < kStepless) return {};
  if (steps_.empty()) return {.updates = std::exchange(since_last_step_, {})};
  Batch oldest = std::move(steps_.front());
  steps_.pop_front();
  taken_.notify_one();
  return oldest;
}

}  // namespace baton

#include "engine/recovery/patience.h"

#include <fmt/core.h>

#include <utility>

namespace baton {
namespace {

/// What a start lacked, such as memory that a peer still maps, may be back in a moment.
constexpr std::chrono::milliseconds kPause{250};

}  // namespace

Clock::duration Patience::uptime(Clock::time_point now) const {
  return earlier_uptime_ + (now - ready_since_.value_or(now));
}

int Patience::recent_crashes(Clock::time_point now) const {
  return uptime(now) - uptime_at_crash_ < steady_ ? crashes_ : 0;
}

void Patience::add_crashes(int count, Clock::time_point now) {
  if (count == 0) return;
  crashes_ = recent_crashes(now) + count;
  uptime_at_crash_ = uptime(now);
}

Patience::Decision Patience::on_loss(bool crash, Clock::time_point now) {
  earlier_uptime_ = uptime(now);
  const std::optional<Clock::time_point> ready = std::exchange(ready_since_, {});
  const bool useful = std::exchange(stepped_, false) || (ready && now - *ready >= kUsefulLife);
  fruitless_ = useful ? 0 : fruitless_ + 1;
  const int crashes = crash ? recent_crashes(now) : 0;
  if (crashes >= kMostCrashes) return {fmt::format("{} failures that no request explains", crashes)};
  if (fruitless_ >= kMostFruitless) return {fmt::format("{} groups in a row did no work", fruitless_)};
  return {.pause = ready ? std::chrono::milliseconds(0) : crashes * kPause};
}

}  // namespace baton

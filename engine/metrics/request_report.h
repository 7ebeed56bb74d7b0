// A request that has ended, in the log and the timeline. Neither gets any of its text.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/metrics/engine_metrics.h"

namespace baton {

/// Request::id without the prefix that its API has put before X-Request-Id.
std::string_view client_id(std::string_view id);

/// `outcome` is stop, length, abort or error. `cause` is for an error.
struct EndedRequest {
  std::string_view id, outcome, cause;
  int prompt_tokens = 0, cached_tokens = 0;
  std::span<const ChoiceTimeline> choices;
};
void report(const EndedRequest& request, Clock::time_point now);

/// One side of a prompt that a prefill instance computes for a decode instance.
struct EndedTransfer {
  std::string_view id, outcome;  // done, cancelled, or the reason for a fallback
  bool sending = false;
  uint64_t lease = 0;
  int prompt_tokens = 0;
  Clock::time_point began;
};
void report(const EndedTransfer& transfer);

}  // namespace baton

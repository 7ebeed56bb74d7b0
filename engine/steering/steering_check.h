// The rules for a request that asks for beams or logits.
#pragma once

#include "engine/request_check.h"

namespace baton {

/// Of the logits that the engine holds for one request at a time.
inline constexpr int64_t kMaxHeldLogitBytes = int64_t{2} << 30;
/// Of those that one step takes to and from the workers. More wait for a later step.
inline constexpr int64_t kMaxStepLogitBytes = int64_t{64} << 20;

/// Throws InputError, naming the field. Requires a request that meets the other rules.
void check_steering(const Request& request, Lengths lengths, const RequestLimits& limits);

}  // namespace baton

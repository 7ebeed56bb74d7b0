// Logprobs on the engine's side, with the same bits on every host.
#pragma once

#include <span>
#include <vector>

#include "comm/step.h"

namespace baton {

/// Each logit less the logarithm of the sum of all their exponentials. Empty if one is NaN or +infinity.
/// If all are -infinity they stay so.
std::vector<float> log_softmax(std::span<const float> logits);

/// The ids of the `count` greatest values above -infinity, greatest first; among equals the lowest id.
std::vector<TokenLogprob> likeliest(std::span<const float> logprobs, size_t count);

/// From 1, in the same order.
int rank_of(std::span<const float> logprobs, Token token);

}  // namespace baton

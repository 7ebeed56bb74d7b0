// The parts of kernels/experts.h that are the same wherever tensors lie in the host's memory.
#pragma once

#include <span>

#include "kernels/experts.h"

namespace baton {

/// Fills a row's choices and weights from its softmax.
void choose_experts(const RouteTokens& op, int row, std::span<const float> probabilities);

/// Fills the rest of `routes` from all the choices.
void number_visits(const Routes& routes);

inline Range visits_to(const Routes& routes, Range experts) {
  const int32_t* starts = routes.starts.row<int32_t>(0);
  return {starts[experts.begin], starts[experts.end]};
}

/// One row of the operation, in float32.
void combine_row(const CombineExperts& op, int row);

}  // namespace baton

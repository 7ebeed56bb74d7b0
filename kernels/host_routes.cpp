#include "kernels/host_routes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace baton {

void choose_experts(const RouteTokens& op, int row, std::span<const float> probabilities) {
  const int k = op.routes.choices.cols;
  auto* choices = op.routes.choices.row<int32_t>(row);
  std::array<float, kMaxExpertsPerToken> keys{};  // of the best so far, descending
  for (int expert = 0; expert < std::ssize(probabilities); ++expert) {
    float key = probabilities[expert] + (op.bias ? op.bias.row<float>(0)[expert] : 0);
    if (std::isnan(key)) key = -INFINITY;
    if (expert >= k && key <= keys[k - 1]) continue;
    int place = std::min(expert, k - 1);
    for (; place > 0 && key > keys[place - 1]; --place) {
      keys[place] = keys[place - 1];
      choices[place] = choices[place - 1];
    }
    keys[place] = key;
    choices[place] = expert;
  }

  auto* weights = op.routes.weights.row<float>(row);
  float sum = 0;
  for (int j = 0; j < k; ++j) sum += weights[j] = probabilities[choices[j]];
  for (int j = 0; op.normalize && j < k; ++j) weights[j] /= std::max(sum, op.least_sum);
}

void number_visits(const Routes& routes) {
  const Tensor& choices = routes.choices;
  const std::span starts(routes.starts.row<int32_t>(0), routes.starts.cols);
  std::ranges::fill(starts, 0);
  for (int row = 0; row < choices.rows; ++row) {
    for (int j = 0; j < choices.cols; ++j) ++starts[choices.row<int32_t>(row)[j]];
  }
  // Each expert's count becomes its end, and its visits are then numbered backwards, down to its start.
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int row = choices.rows - 1; row >= 0; --row) {
    for (int j = 0; j < choices.cols; ++j) {
      const int visit = --starts[choices.row<int32_t>(row)[j]];
      routes.visits.row<int32_t>(row)[j] = visit;
      routes.sources.row<int32_t>(0)[visit] = row;
    }
  }
}

void combine_row(const CombineExperts& op, int row) {
  const Routes& routes = op.routes;
  const int cols = op.out.cols;
  auto* out = op.out.row<float>(row);
  std::fill_n(out, cols, 0.F);
  for (int j = 0; j < routes.choices.cols; ++j) {
    if (!op.experts.contains(routes.choices.row<int32_t>(row)[j])) continue;
    const float weight = routes.weights.row<float>(row)[j];
    const float* x = op.x.row<float>(routes.visits.row<int32_t>(row)[j]);
    for (int i = 0; i < cols; ++i) out[i] += weight * x[i];
  }
  if (!op.shared) return;
  const float* shared = op.shared.row<float>(row);
  for (int i = 0; i < cols; ++i) out[i] += shared[i];
}

}  // namespace baton

// A visit at a time.
#include <algorithm>
#include <cmath>

#include "kernels/host_routes.h"
#include "kernels/reference/reference_device.h"

namespace baton {

void ReferenceDevice::run(const RouteTokens& op) {
  run(Matmul{.x = op.x, .weights = op.router, .out = op.scores});
  for (int row = 0; row < op.x.rows; ++row) {
    const std::span scores(op.scores.row<float>(row), op.scores.cols);
    const double most = std::ranges::max(scores);
    double total = 0;
    for (const double score : scores) total += std::exp(score - most);
    for (float& score : scores) score = std::exp(score - most) / total;
    choose_experts(op, row, scores);
  }
  number_visits(op.routes);
}

void ReferenceDevice::run(const ExpertMatmul& op) {
  for (int expert = op.weights.held.begin; expert < op.weights.held.end; ++expert) {
    const Range visits = visits_to(op.routes, {expert, expert + 1});
    for (int visit = visits.begin; visit < visits.end; ++visit) {
      const int row = op.gather ? op.routes.sources.row<int32_t>(0)[visit] : visit;
      run(Matmul{.x = op.x.slice_rows({row, row + 1}),
                 .weights = op.weights.of(expert),
                 .out = op.out.slice_rows({visit, visit + 1})});
    }
  }
}

void ReferenceDevice::run(const CombineExperts& op) {
  for (int row = 0; row < op.out.rows; ++row) combine_row(op, row);
}

}  // namespace baton

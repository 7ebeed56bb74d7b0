#include "kernels/cpu/experts/expert_products.h"

#include <algorithm>
#include <array>

#include "common/errors.h"
#include "kernels/cpu/dense/dense_products.h"
#include "kernels/cpu/grouped/grouped_products.h"
#include "kernels/cpu/integer/integer_products.h"
#include "kernels/cpu/row_pieces.h"
#include "kernels/cpu/rows/kernels.h"
#include "kernels/grouped.h"
#include "kernels/host_routes.h"

namespace baton::cpu {
namespace {

// Reading an expert's weights takes about as long as multiplying them by this many rows.
constexpr int kReadCost = 4;
// A thread's share is this many runs, each half of what is left: long ones keep the stream of weights going,
// and short ones let the threads finish together.
constexpr int kRuns = 6;
// Bounds a thread's copy of the gathered rows, which no memory plan counts.
constexpr int kMostRows = 192;

/// Where run `item` of all the threads' runs begins.
int64_t run_start(int64_t total, int threads, int item) {
  const int thread = item / kRuns;
  const int64_t begin = total * thread / threads, end = total * (thread + 1) / threads;
  return end - ((end - begin) >> item % kRuns);
}

}  // namespace

/// Products of every format for one thread alone.
class ExpertProducts::Worker {
 public:
  explicit Worker(const Path& path)
      : dense_(*path.dense, alone_),
        integer_(*path.integer, alone_),
        grouped_(*path.grouped, integer_, alone_) {}

  void multiply(const ExpertMatmul& op, int expert, Range outputs) {
    const Range all = visits_to(op.routes, {expert, expert + 1});
    const int turns = ceil_div(all.size(), kMostRows);
    for (int turn = 0; turn < turns; ++turn) {
      const Range share = even_share(all.size(), turns, turn);
      const Range visits{all.begin + share.begin, all.begin + share.end};
      const Matmul product{.x = op.gather ? gathered(op, visits) : op.x.slice_rows(visits),
                           .weights = op.weights.of(expert),
                           .out = op.out.slice_rows(visits)};
      if (product.weights.format == WeightFormat::kExact) {
        dense_.run(product, outputs);
      } else if (is_grouped(product.weights.format)) {
        grouped_.run(product, outputs);
      } else {
        integer_.run(product, outputs);
      }
    }
  }

 private:
  Tensor gathered(const ExpertMatmul& op, Range visits) {
    const int32_t* sources = op.routes.sources.row<int32_t>(0) + visits.begin;
    const int count = visits.size();
    if (sources[count - 1] - sources[0] == count - 1)
      return op.x.slice_rows({sources[0], sources[0] + count});
    // An odd number of lines, so that the rows do not crowd the same sets of the cache.
    const int stride = (ceil_div(op.x.cols, kLanes) | 1) * kLanes;
    rows_.resize(std::max(rows_.size(), size_t{1} * count * stride));
    const Tensor x{op.x.device, reinterpret_cast<std::byte*>(rows_.data()), DType::kFloat32, count, op.x.cols,
                   stride};
    for (int i = 0; i < count; ++i) std::copy_n(op.x.row<float>(sources[i]), x.cols, x.row<float>(i));
    return x;
  }

  ThreadPool alone_{1};
  DenseProducts dense_;
  IntegerProducts integer_;
  GroupedProducts grouped_;
  std::vector<float> rows_;
};

ExpertProducts::ExpertProducts(const Path& path, ThreadPool& pool, DenseProducts& dense)
    : path_(path), pool_(pool), dense_(dense) {}

ExpertProducts::~ExpertProducts() = default;

void ExpertProducts::run(const RouteTokens& op) {
  BATON_CHECK(op.scores.cols <= kMaxExperts && op.routes.choices.cols <= kMaxExpertsPerToken);
  dense_.run(Matmul{.x = op.x, .weights = op.router, .out = op.scores});
  for_rows(pool_, op.x.rows, [&](int row) {
    const std::span<const float> scores(op.scores.row<float>(row), op.scores.cols);
    alignas(kLine) std::array<float, kMaxExperts> room;
    const float total = path_.rows->exponentials(scores, path_.rows->maximum(scores), 1, room.data());
    const std::span probabilities(room.data(), scores.size());
    for (float& probability : probabilities) probability /= total;
    choose_experts(op, row, probabilities);
  });
  number_visits(op.routes);
}

void ExpertProducts::lay_out(const ExpertMatmul& op, int units) {
  stretches_.clear();
  int64_t end = 0;
  for (int expert = op.weights.held.begin; expert < op.weights.held.end; ++expert) {
    const int visits = visits_to(op.routes, {expert, expert + 1}).size(), cost = kReadCost + visits;
    if (visits == 0) continue;
    stretches_.push_back({expert, cost, end, end + int64_t{units} * cost});
    end = stretches_.back().end;
  }
}

void ExpertProducts::run(const ExpertMatmul& op) {
  const PackedMatrix& shape = op.weights.first;
  const int unit = shape.gated ? 32 : 64, threads = pool_.size();  // four panels
  if (shape.outputs == 0) return;
  lay_out(op, ceil_div(shape.outputs, unit));
  if (stretches_.empty()) return;
  while (std::ssize(workers_) < threads) workers_.push_back(std::make_unique<Worker>(path_));

  const int64_t total = stretches_.back().end;
  pool_.for_each(threads * kRuns, [&](int item, int thread) {
    const int64_t begin = run_start(total, threads, item), end = run_start(total, threads, item + 1);
    for (auto stretch = std::ranges::upper_bound(stretches_, begin, {}, &Stretch::end);
         stretch != stretches_.end() && stretch->begin < end; ++stretch) {
      // A unit belongs to the run in which it begins.
      const auto output_at = [&](int64_t place) {
        const int64_t done = std::clamp(place, stretch->begin, stretch->end) - stretch->begin;
        return std::min(shape.outputs, static_cast<int>(ceil_div<int64_t>(done, stretch->unit_cost)) * unit);
      };
      const Range outputs{output_at(begin), output_at(end)};
      if (!outputs.empty()) workers_[thread]->multiply(op, stretch->expert, outputs);
    }
  });
}

void ExpertProducts::run(const CombineExperts& op) {
  for_rows(pool_, op.out.rows, [&](int row) { combine_row(op, row); });
}

}  // namespace baton::cpu

// RouteTokens, in three launches: the router's scores, each row's choices, and the numbering of the visits.
#include <algorithm>
#include <cmath>

#include "kernels/cuda/operations.h"
#include "kernels/cuda/pieces.cuh"
#include "kernels/experts.h"

namespace baton::cuda {
namespace {

constexpr int kScoredRows = 8, kScoredExperts = 4, kScoringWarps = 4, kMostWarps = 32;
static_assert(kMaxExperts <= kWarp * 32 && kMaxExpertsPerToken <= kWarp);

// In float32, which tensor cores would round. A warp takes a tile of rows and experts, and lane i every 32nd
// piece of the inputs from piece i on. The warps of a block share their experts.
template <class T>
__global__ void __launch_bounds__(kWarp* kScoringWarps)
    score_experts(const Tensor x, bool aligned, const PackedMatrix router, const Tensor scores) {
  const int first_row = (blockIdx.x * blockDim.y + threadIdx.y) * kScoredRows;
  const int first_expert = blockIdx.y * kScoredExperts, rows = x.rows - first_row;
  float sums[kScoredRows][kScoredExperts] = {};
#pragma unroll 1
  for (int first = threadIdx.x * kPiece; first < x.cols; first += kWarp * kPiece) {
    float weights[kScoredExperts][kPiece];
#pragma unroll
    for (int j = 0; j < kScoredExperts; ++j) {
      const int expert = min(first_expert + j, router.outputs - 1);
      load_floats(weights[j],
                  reinterpret_cast<const float*>(router.data) + expert * row_stride(router) + first);
    }
#pragma unroll
    for (int row = 0; row < kScoredRows; ++row) {
      if (row >= rows) break;
      float values[kPiece];
      load_piece<T>(values, x, aligned, first_row + row, first);
#pragma unroll
      for (int j = 0; j < kScoredExperts; ++j) {
#pragma unroll
        for (int i = 0; i < kPiece; ++i) sums[row][j] = fmaf(values[i], weights[j][i], sums[row][j]);
      }
    }
  }
#pragma unroll
  for (int row = 0; row < kScoredRows; ++row) {
    if (row >= rows) break;
#pragma unroll
    for (int j = 0; j < kScoredExperts; ++j) {
      const float sum = sum_over_warp(sums[row][j]);
      if (threadIdx.x == 0 && first_expert + j < router.outputs)
        at<float>(scores, first_row + row, first_expert + j) = sum;
    }
  }
}

/// Orders floats as unsigned numbers, all above 0. NaN counts as -infinity.
__device__ uint32_t merit_of(float value) {
  const uint32_t bits = __float_as_uint(fmaxf(value, -INFINITY));
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

// A warp for each row. Lane i looks after every 32nd expert from i on, and ends up with choice i.
__global__ void __launch_bounds__(kWarp) choose_experts(const RouteTokens op) {
  const int row = blockIdx.x, lane = threadIdx.x, experts = op.router.outputs, k = op.routes.choices.cols;
  float* scores = &at<float>(op.scores, row, 0);
  float largest = -INFINITY, total = 0;
  for (int expert = lane; expert < experts; expert += kWarp) largest = fmaxf(largest, scores[expert]);
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2)
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, step));
#pragma unroll 1
  for (int expert = lane; expert < experts; expert += kWarp)
    total += scores[expert] = expf(scores[expert] - largest);
  total = sum_over_warp(total);
#pragma unroll 1
  for (int expert = lane; expert < experts; expert += kWarp) scores[expert] /= total;

  uint32_t taken = 0;
  int choice = 0;
  float weight = 0;
#pragma unroll 1
  for (int j = 0; j < k; ++j) {
    uint32_t best = 0;
    int candidate = 0;
    float probability = 0;
#pragma unroll 1
    for (int expert = lane; expert < experts; expert += kWarp) {
      const float own = scores[expert];
      const uint32_t merit = merit_of(own + (op.bias.device != nullptr ? at<float>(op.bias, 0, expert) : 0));
      if (merit <= best || (taken >> expert / kWarp & 1) != 0) continue;
      best = merit;
      candidate = expert;
      probability = own;
    }
    const bool leads = best == __reduce_max_sync(kAllLanes, best);
    const int winner = __reduce_min_sync(kAllLanes, leads ? candidate : experts);
    probability = __shfl_sync(kAllLanes, probability, winner % kWarp);
    if (lane == winner % kWarp) taken |= 1U << winner / kWarp;
    if (lane == j) {
      choice = winner;
      weight = probability;
    }
  }
  if (op.normalize) weight /= fmaxf(sum_over_warp(weight), op.least_sum);
  if (lane >= k) return;
  at<int32_t>(op.routes.choices, row, lane) = choice;
  at<float>(op.routes.weights, row, lane) = weight;
}

// A block for each expert, and a run of all the choices for each warp. It counts what comes before, and then
// numbers its own.
__global__ void __launch_bounds__(kWarp* kMostWarps) number_visits(const Routes routes) {
  __shared__ int lower_by_warp[kMostWarps], own_by_warp[kMostWarps];
  const int expert = blockIdx.x, lane = threadIdx.x, warp = threadIdx.y, warps = blockDim.y;
  const int k = routes.choices.cols, all = routes.choices.rows * k, run = ceil_div(all, warps);
  const int begin = warp * run, end = min(begin + run, all);
  const auto choice = [&](int index) {
    return index < end ? at<int32_t>(routes.choices, index / k, index % k) : INT32_MAX;
  };

  int lower = 0, own = 0;
  for (int index = begin + lane; index < end; index += kWarp) {
    lower += choice(index) < expert;
    own += choice(index) == expert;
  }
  lower = __reduce_add_sync(kAllLanes, lower);
  own = __reduce_add_sync(kAllLanes, own);
  if (lane == 0) {
    lower_by_warp[warp] = lower;
    own_by_warp[warp] = own;
  }
  __syncthreads();
  int next = __reduce_add_sync(
      kAllLanes, (lane < warps ? lower_by_warp[lane] : 0) + (lane < warp ? own_by_warp[lane] : 0));
  if (lane == 0 && warp == 0) {
    at<int32_t>(routes.starts, 0, expert) = next;
    if (expert == 0) at<int32_t>(routes.starts, 0, gridDim.x) = all;
  }

#pragma unroll 1
  for (int index = begin + lane, last = next + own; next < last; index += kWarp) {
    const bool mine = choice(index) == expert;
    const uint32_t found = __ballot_sync(kAllLanes, mine);
    if (mine) {
      const int visit = next + __popc(found & ((1U << lane) - 1));
      at<int32_t>(routes.visits, index / k, index % k) = visit;
      at<int32_t>(routes.sources, 0, visit) = index / k;
    }
    next += __popc(found);
  }
}

}  // namespace

void run(Stream& stream, const RouteTokens& op) {
  const int rows = op.x.rows, experts = op.router.outputs, k = op.routes.choices.cols;
  if (op.router.dtype != DType::kFloat32 || op.router.format != WeightFormat::kExact)
    throw DeviceError("a GPU takes a router in float32");
  const int tiles = ceil_div(rows, kScoredRows), warps = std::clamp(tiles, 1, kScoringWarps);
  visit_half_type(op.x.dtype, [&]<class T>(T) {
    launch(stream, score_experts<T>,
           {dim3(ceil_div(tiles, warps), ceil_div(experts, kScoredExperts)), dim3(kWarp, warps)}, op.x,
           rows_aligned(op.x, 16), op.router, op.scores);
  });
  launch(stream, choose_experts, {dim3(rows), dim3(kWarp)}, op);
  const int numbering_warps = std::clamp(ceil_div(rows * k, 4 * kWarp), 1, kMostWarps);
  launch(stream, number_visits, {dim3(experts), dim3(kWarp, numbering_warps)}, op.routes);
}

}  // namespace baton::cuda

// The experts' products, which are our GEMMs over groups of rows, and the sum of their outputs.
#include <algorithm>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/quantized.h"
#include "kernels/experts.h"

namespace baton::cuda {
namespace {

template <class T>
__global__ void combine_experts(const CombineExperts op, bool aligned) {
  const int row = blockIdx.x, first = own_piece();
  if (first >= op.out.cols) return;
  const Routes& routes = op.routes;
  float sums[kPiece] = {};
  const auto add = [&](const Tensor& from, int index, float weight) {
    float values[kPiece];
    load_piece<T>(values, from, aligned, index, first);
#pragma unroll
    for (int i = 0; i < kPiece; ++i) sums[i] = fmaf(weight, values[i], sums[i]);
  };
#pragma unroll 2
  for (int j = 0; j < routes.choices.cols; ++j) {
    if (op.experts.contains(at<int32_t>(routes.choices, row, j)))
      add(op.x, at<int32_t>(routes.visits, row, j), at<float>(routes.weights, row, j));
  }
  if (op.shared.device != nullptr) add(op.shared, row, 1);
  store_piece<T>(sums, op.out, aligned, row, first);
}

/// The guesses take the visits as evenly spread, and leave room for half as many again.
RowGroups groups_of(const ExpertMatmul& op) {
  const Range held = op.weights.held;
  const int visits = op.out.rows, experts = op.routes.starts.cols - 1, mean = ceil_div(visits, experts);
  return {.count = held.size(),
          .starts = op.routes.starts.row<int32_t>(0) + held.begin,
          .stride = op.weights.stride,
          .sources = op.gather ? op.routes.sources.row<int32_t>(0) : nullptr,
          .likely_used = ceil_div(std::min(visits, experts) * held.size(), experts),
          .likely_size = std::min(mean + mean / 2, op.routes.choices.rows)};
}

}  // namespace

void run(Stream& stream, const ExpertMatmul& op) {
  if (op.weights.held.empty()) return;
  if (op.x.dtype != op.weights.first.dtype)
    throw DeviceError("a GPU's experts take inputs of their weights' type");
  const Matmul product{.x = op.x, .weights = op.weights.first, .out = op.out};
  if (product.weights.format != WeightFormat::kExact)
    return multiply_quantized(stream, product, groups_of(op));
  run_gemm(stream, product, groups_of(op));
}

void run(Stream& stream, const CombineExperts& op) {
  if (op.x.dtype != op.out.dtype || (op.shared && op.shared.dtype != op.out.dtype))
    throw DeviceError("a GPU combines experts' outputs of one type");
  const bool aligned = rows_aligned(op.x, 16) && rows_aligned(op.shared, 16) && rows_aligned(op.out, 16);
  visit_half_type(op.out.dtype, [&]<class T>(T) {
    launch(stream, combine_experts<T>, thread_per_piece(op.out), op, aligned);
  });
}

}  // namespace baton::cuda

#include "kernels/cuda/operations.h"
#include "kernels/cuda/pieces.cuh"
#include "kernels/gelu.h"

namespace baton::cuda {
namespace {

// (1 + tanh(u)) / 2 is the logistic function of 2 u, which loses nothing to cancellation.
template <class T>
__global__ void apply_gelu(const Tensor x, bool aligned) {
  constexpr float kTwiceRoot = 1.5957691216F;  // 2 sqrt(2 / pi)
  if (own_piece() >= x.cols) return;
  float values[kPiece];
  load_piece<T>(values, x, aligned, blockIdx.x, own_piece());
#pragma unroll
  for (float& value : values)
    value = __fdividef(value, 1 + __expf(-kTwiceRoot * value * fmaf(0.044715F * value, value, 1)));
  store_piece<T>(values, x, aligned, blockIdx.x, own_piece());
}

}  // namespace

void run(Stream& stream, const Gelu& op) {
  visit_half_type(op.x.dtype, [&]<class T>(T) {
    launch(stream, apply_gelu<T>, thread_per_piece(op.x), op.x, rows_aligned(op.x, 16));
  });
}

}  // namespace baton::cuda

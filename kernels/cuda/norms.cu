// The residual connection and either norm: a block for each row, and a thread for each piece of eight values.
#include <algorithm>

#include "kernels/cuda/operations.h"
#include "kernels/cuda/pieces.cuh"
#include "kernels/layer_norm.h"
#include "kernels/rms_norm.h"

namespace baton::cuda {
namespace {

constexpr int kMostThreads = 1024;

template <class Element>
struct alignas(16) Piece {
  Element values[kPiece];
};

// Moves the piece of a row that starts at column `first`. kWhole: all are aligned and complete. Otherwise
// zeros stand for what lies past the row's end, which leaves a sum as it is.
template <bool kWhole, class Element>
__device__ Piece<Element> load(const Element* row, int first, int dim) {
  if constexpr (kWhole) {
    return *reinterpret_cast<const Piece<Element>*>(row + first);
  } else {
    Piece<Element> piece;
#pragma unroll
    for (int i = 0; i < kPiece; ++i) piece.values[i] = first + i < dim ? row[first + i] : Element{};
    return piece;
  }
}

template <bool kWhole, class Element>
__device__ void store(const Piece<Element>& piece, Element* row, int first, int dim) {
  if constexpr (kWhole) {
    *reinterpret_cast<uint4*>(row + first) = reinterpret_cast<const uint4&>(piece);
  } else {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      if (first + i < dim) row[first + i] = piece.values[i];
    }
  }
}

// Each sum of a kernel has a number, and with it memory of its own.
template <int kNumber>
__device__ float sum_over_block(float value) {
  __shared__ float by_warp[kMostThreads / kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  value = sum_over_warp(value);
  if (blockDim.x == kWarp) return value;
  if (lane == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return sum_over_warp(lane < blockDim.x / kWarp ? by_warp[lane] : 0);
}

template <class T>
__device__ T* row_of(const Tensor& tensor) {
  return reinterpret_cast<T*>(tensor.data) + blockIdx.x * tensor.stride;
}

// A thread keeps its first piece in registers. Only a row of over 8,192 values has more, which are read
// again.
template <class Op, class T, bool kWhole>
__global__ void __launch_bounds__(kMostThreads) add_and_normalize(const Op op) {
  constexpr bool kCentres = std::is_same_v<Op, AddLayerNorm>;
  T *residual = row_of<T>(op.residual), *out = row_of<T>(op.out);
  const auto* weight = reinterpret_cast<const float*>(op.weight.data);
  const int dim = op.out.cols, own = threadIdx.x * kPiece, step = blockDim.x * kPiece;

  float total = 0;  // of the values if they are to be centred, or else of their squares
  const auto add = [&](int first) {
    Piece<T> sum = load<kWhole>(residual, first, dim);
    if (op.delta.device != nullptr) {
      const Piece<T> delta = load<kWhole>(row_of<T>(op.delta), first, dim);
#pragma unroll
      for (int i = 0; i < kPiece; ++i) sum.values[i] = T(float(sum.values[i]) + float(delta.values[i]));
      store<kWhole>(sum, residual, first, dim);
    }
#pragma unroll
    for (const float value : sum.values) total = kCentres ? total + value : fmaf(value, value, total);
    return sum;
  };
  Piece<T> held{};
  Piece<float> held_weights{};
  if (own < dim) {
    held_weights = load<kWhole>(weight, own, dim);
    held = add(own);
  }
#pragma unroll 1
  for (int first = own + step; first < dim; first += step) add(first);

  float mean = 0;
  if constexpr (kCentres) {
    mean = sum_over_block<0>(total) / static_cast<float>(dim);
    total = 0;
#pragma unroll 1
    for (int first = own; first < dim; first += step) {
      const Piece<T> piece = first == own ? held : load<kWhole>(residual, first, dim);
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        const float centred = kWhole || first + i < dim ? float(piece.values[i]) - mean : 0;
        total = fmaf(centred, centred, total);
      }
    }
  }

  const float scale = 1 / sqrtf(sum_over_block<1>(total) / static_cast<float>(dim) + op.epsilon);
  const auto normalize = [&](Piece<T> piece, const Piece<float>& weights, int first) {
    Piece<float> biases{};
    if constexpr (kCentres) biases = load<kWhole>(reinterpret_cast<const float*>(op.bias.data), first, dim);
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      const float value = (float(piece.values[i]) - mean) * scale * weights.values[i];
      piece.values[i] = T(kCentres ? value + biases.values[i] : value);
    }
    store<kWhole>(piece, out, first, dim);
  };
  if (own < dim) normalize(held, held_weights, own);
#pragma unroll 1
  for (int first = own + step; first < dim; first += step) {
    normalize(load<kWhole>(residual, first, dim), load<kWhole>(weight, first, dim), first);
  }
}

template <class Op>
void launch_norm(const Stream& stream, const Op& op, const Tensor& bias) {
  if (op.residual.dtype != op.out.dtype || (op.delta && op.delta.dtype != op.out.dtype)) {
    throw DeviceError("a GPU's norm takes a residual, a delta and an output of one type");
  }
  const int dim = op.out.cols;
  const bool whole = dim % kPiece == 0 && rows_aligned(op.residual, 16) && rows_aligned(op.delta, 16) &&
                     rows_aligned(op.weight, 16) && rows_aligned(bias, 16) && rows_aligned(op.out, 16);
  const int threads = std::clamp(round_up(ceil_div(dim, kPiece), kWarp), kWarp, kMostThreads);
  visit_half_type(op.out.dtype, [&]<class T>(T) {
    launch(stream, whole ? add_and_normalize<Op, T, true> : add_and_normalize<Op, T, false>,
           {.grid = dim3(op.out.rows), .block = dim3(threads)}, op);
  });
}

}  // namespace

void run(Stream& stream, const AddRmsNorm& op) { launch_norm(stream, op, {}); }
void run(Stream& stream, const AddLayerNorm& op) { launch_norm(stream, op, op.bias); }

}  // namespace baton::cuda

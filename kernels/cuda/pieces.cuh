// Eight neighbouring values as floats. Their address is aligned to 16 bytes, unless a function asks.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/layout.h"

namespace baton::cuda {

__device__ inline void load_floats(float (&to)[kPiece], const float* from) {
  const float4 pieces[] = {reinterpret_cast<const float4*>(from)[0],
                           reinterpret_cast<const float4*>(from)[1]};
  memcpy(to, pieces, sizeof to);
}

template <class T>
__device__ void load_piece(float (&to)[kPiece], const T* from) {
  const uint4 words = *reinterpret_cast<const uint4*>(from);
  const float2 pairs[] = {unpack_pair<T>(words.x), unpack_pair<T>(words.y), unpack_pair<T>(words.z),
                          unpack_pair<T>(words.w)};
  memcpy(to, pairs, sizeof to);
}

/// The piece of a row that starts at column `first`, with zeros for what lies past the row's end.
template <class T>
__device__ void load_piece(float (&to)[kPiece], const Tensor& tensor, bool aligned, int row, int first) {
  const T* from = &at<T>(tensor, row, first);
  if (aligned && first + kPiece <= tensor.cols) return load_piece(to, from);
#pragma unroll
  for (int i = 0; i < kPiece; ++i) to[i] = first + i < tensor.cols ? static_cast<float>(from[i]) : 0;
}

template <class T>
__device__ void store_piece(const float (&from)[kPiece], const Tensor& tensor, bool aligned, int row,
                            int first) {
  T* to = &at<T>(tensor, row, first);
  if (aligned && first + kPiece <= tensor.cols) {
    const auto pair = [&](int i) { return pack_pair<T>(from[i], from[i + 1]); };
    *reinterpret_cast<uint4*>(to) = {pair(0), pair(2), pair(4), pair(6)};
    return;
  }
#pragma unroll
  for (int i = 0; i < kPiece; ++i) {
    if (first + i < tensor.cols) to[i] = T(from[i]);
  }
}

/// A thread for each piece of a tensor: block x has row x, and the thread's piece starts at own_piece().
inline LaunchShape thread_per_piece(const Tensor& tensor) {
  const int pieces = ceil_div(tensor.cols, kPiece), threads = pieces > 2 * kWarp ? 4 * kWarp : kWarp;
  return {dim3(tensor.rows, ceil_div(pieces, threads)), dim3(threads)};
}
__device__ inline int own_piece() { return (blockIdx.y * blockDim.x + threadIdx.x) * kPiece; }

}  // namespace baton::cuda

// The Walsh-Hadamard transform across a few lanes, and the largest magnitude among them.
#pragma once

#include "kernels/cuda/launch.cuh"

namespace baton::cuda {

/// Of each run of `size` values, a power of two, where neighbouring lanes hold neighbouring parts. The whole
/// warp calls it. Each value meets the one whose index differs in bit 0, then in bit 1, and so on.
template <int kOwn>
__device__ void hadamard(float (&values)[kOwn], int size) {
#pragma unroll
  for (int distance = 1; distance < kOwn; distance *= 2) {
    if (distance >= size) return;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if ((i & distance) != 0) continue;
      const float low = values[i], high = values[i + distance];
      values[i] = low + high;
      values[i + distance] = low - high;
    }
  }
  for (int lanes = 1; lanes * kOwn < size; lanes *= 2) {
    const float sign = (threadIdx.x & lanes) != 0 ? -1 : 1;
#pragma unroll
    for (float& value : values) value = fmaf(value, sign, __shfl_xor_sync(kAllLanes, value, lanes));
  }
}

/// The bits of the largest magnitude. Compared so, a NaN is the largest of all.
template <int kOwn>
__device__ uint32_t largest_bits(const float (&values)[kOwn]) {
  uint32_t largest = 0;
#pragma unroll
  for (const float value : values) largest = max(largest, __float_as_uint(value) & 0x7FFFFFFF);
  return largest;
}

/// Among each kLanes neighbours. The whole warp calls it.
template <int kLanes>
__device__ uint32_t largest_among(uint32_t value) {
#pragma unroll
  for (int lanes = 1; lanes < kLanes; lanes *= 2)
    value = max(value, __shfl_xor_sync(kAllLanes, value, lanes));
  return value;
}

}  // namespace baton::cuda

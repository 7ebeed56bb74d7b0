// What every .cu file needs: number types, and a checked launch.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/stream.h"

namespace baton::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

/// Calls `visit` with a value of CUDA's type for a 16-bit `dtype`.
template <class Visitor>
void visit_half_type(DType dtype, Visitor&& visit) {
  if (dtype == DType::kBFloat16) return visit(__nv_bfloat16{});
  if (dtype == DType::kFloat16) return visit(__half{});
  throw DeviceError("a GPU does not compute in " + std::string(name_of(dtype)));
}

/// Two neighbouring 16-bit values as one word, rounded to the nearest; and back.
template <class T>
__device__ uint32_t pack_pair(float low, float high) {
  uint32_t word;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

template <class T>
__device__ float2 unpack_pair(uint32_t word) {
  if constexpr (std::is_same_v<T, __half>) {
    return {__half2float(__ushort_as_half(word & 0xFFFF)), __half2float(__ushort_as_half(word >> 16))};
  } else {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
  }
}

template <class T>
__device__ T& at(const Tensor& tensor, int row, int column) {
  return reinterpret_cast<T*>(tensor.data)[row * tensor.stride + column];
}

/// Every lane gets the same bits.
__device__ inline float sum_over_warp(float value) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

/// Whether every row of a tensor starts on a multiple of `bytes`.
inline bool rows_aligned(const Tensor& tensor, size_t bytes) {
  return reinterpret_cast<uintptr_t>(tensor.data) % bytes == 0 &&
         tensor.stride * size_of(tensor.dtype) % bytes == 0;
}

struct LaunchShape {
  dim3 grid, block;
  size_t shared_bytes = 0;  // dynamic
};

/// An empty grid launches nothing.
template <class... Parameters, class... Arguments>
void launch(const Stream& stream, void (*kernel)(Parameters...), const LaunchShape& shape,
            const Arguments&... arguments) {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  if (shape.shared_bytes > 32 << 10) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes),
          "giving a kernel its shared memory");
  }
  kernel<<<shape.grid, shape.block, shape.shared_bytes, stream.handle()>>>(arguments...);
  check(cudaGetLastError(), "launching a kernel");
}

}  // namespace baton::cuda

// What the kernels that write and read the KV cache require.
#pragma once

#include <string>

#include "kernels/gpu.h"
#include "kernels/kv_cache.h"

namespace baton::cuda {

/// Throws DeviceError unless a GPU can use the heads in a tensor with this cache.
inline void check_heads(const KvLayer& cache, const Tensor& heads) {
  if (cache.head_dim < 2 || cache.head_dim > kLargestGpuHead || cache.head_dim % 2 != 0) {
    throw DeviceError("a GPU takes heads of an even size up to " + std::to_string(kLargestGpuHead) +
                      ", not " + std::to_string(cache.head_dim));
  }
  if (heads.dtype != cache.dtype && cache.dtype != DType::kInt8) {
    throw DeviceError("a GPU cannot use " + std::string(name_of(heads.dtype)) + " heads with a " +
                      std::string(name_of(cache.dtype)) + " KV cache");
  }
}

}  // namespace baton::cuda

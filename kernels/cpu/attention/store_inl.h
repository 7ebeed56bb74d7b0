// Rotation and the cache write.
#pragma once

#include "kernels/cpu/attention/kernels.h"
#include "kernels/cpu/rows/norm_inl.h"

namespace baton::cpu {

template <class V>
void rotate(float* head, const float* rotation, int half) {
  for (int i = 0; i < half; i += kLanes) {
    const int count = half - i;
    const V a = load_some<V>(head + i, count), b = load_some<V>(head + half + i, count);
    const V cos = load_some<V>(rotation + i, count), sin = load_some<V>(rotation + half + i, count);
    store_some(a * cos - b * sin, head + i, count);
    store_some(b * cos + a * sin, head + half + i, count);
  }
}

template <class V, class T>
void store_head(const KvLayer& cache, int slot, int head, const float* key, const float* value) {
  const KvHead<T> stored(cache, slot / cache.block_size, head);
  const int offset = slot % cache.block_size, lane = offset % kLanes, dim = cache.head_dim;
  T keys[kMaxHeadDim], values[kMaxHeadDim];
  for (int d = 0; d < dim; ++d) keys[d] = narrow<T>(key[d]), values[d] = narrow<T>(value[d]);
  if (KvHead<T>::in_panels(cache)) {
    T* panel = stored.keys(offset - lane);
    for (int d = 0; d < dim; d += 2, panel += kPairGroup) {
      panel[pair_index<T>(lane, 0)] = keys[d];
      panel[pair_index<T>(lane, 1)] = keys[d + 1];
    }
  } else {
    std::copy_n(keys, dim, stored.keys(offset));
  }
  std::fill(values + dim, values + KvHead<T>::value_size(cache), T{});
  for (int first = 0; first < dim; first += kPairGroup) {
    T* group = stored.value(offset) + first;
    for (int i = 0; i < kLanes; ++i) {
      group[pair_index<T>(i, 0)] = values[first + i];
      group[pair_index<T>(i, 1)] = values[first + kLanes + i];
    }
  }
}

template <class V>
void rope_and_store(const RopeAndStore& op, int row) {
  const KvLayer& cache = op.cache;
  const int64_t dim = cache.head_dim, query_heads = op.qkv.cols / dim - int64_t{2} * cache.heads;
  auto* heads = op.qkv.row<float>(row);
  for (int h = 0; h < query_heads + cache.heads; ++h) {
    const Tensor& norm = h < query_heads ? op.query_norm : op.key_norm;
    if (norm) rms_norm<V>(heads + h * dim, norm.row<float>(0), dim, op.epsilon, heads + h * dim);
    rotate<V>(heads + h * dim, op.rotations.row<float>(row), dim / 2);
  }
  const int slot = op.slots.row<int32_t>(0)[row];
  if (slot < 0) return;
  const auto store = cache.dtype == DType::kBFloat16  ? store_head<V, BFloat16>
                     : cache.dtype == DType::kFloat16 ? store_head<V, Float16>
                                                      : store_head<V, float>;
  for (int h = 0; h < cache.heads; ++h) {
    const float* key = heads + (query_heads + h) * dim;
    store(cache, slot, h, key, key + cache.heads * dim);
  }
}

}  // namespace baton::cpu

// Rotation and the cache write.
#pragma once

#include "kernels/cpu/attention/kernels.h"
#include "kernels/cpu/attention/lanes_inl.h"
#include "kernels/cpu/rows/norm_inl.h"

namespace baton::cpu {

template <class V>
BATON_INLINE void rotate(float* head, const float* rotation, int half) {
  for (int i = 0; i < half; i += kLanes) {
    const int count = half - i;
    const V a = load_some<V>(head + i, count), b = load_some<V>(head + half + i, count);
    const V cos = load_some<V>(rotation + i, count), sin = load_some<V>(rotation + half + i, count);
    store_some(a * cos - b * sin, head + i, count);
    store_some(b * cos + a * sin, head + half + i, count);
  }
}

/// Each two lanes kDistance apart become their sum and their difference.
template <int kDistance, class V>
BATON_INLINE V butterflies(V x) {
  static constexpr auto kSigns = [] {
    std::array<float, kLanes> signs{};
    for (int i = 0; i < kLanes; ++i) signs[i] = (i & kDistance) == 0 ? 1 : -1;
    return signs;
  }();
  return V::fma(x, V::load(kSigns.data()), x.template swapped<kDistance>());
}

/// The Hadamard transform of an int8 cache, times `factor`.
template <class V>
void spread(float* head, int dim, float factor) {
  const int size = hadamard_size(dim);
  for (int i = 0; i < dim; i += kLanes) {
    V x = butterflies<1>(load_some<V>(head + i, dim - i) * V::all(factor));
    if (size > 2) x = butterflies<2>(x);
    if (size > 4) x = butterflies<4>(x);
    if (size > 8) x = butterflies<8>(x);
    store_some(x, head + i, dim - i);
  }
  for (int distance = kLanes; distance < size; distance *= 2) {
    for (int i = 0; i < dim; i += kLanes) {
      if ((i & distance) != 0) continue;
      const V a = V::load(head + i), b = V::load(head + i + distance);
      (a + b).store(head + i);
      (a - b).store(head + i + distance);
    }
  }
}

/// Returns the scale, which only int8 has.
template <class V, class T>
BATON_INLINE float encode(const float* head, int dim, T* __restrict to) {
  if constexpr (KvHead<T>::kScaled) {
    const V zero = V::all(0);
    V most = zero, zeros = zero;
    for (int i = 0; i < dim; i += kLanes) {
      const V x = load_some<V>(head + i, dim - i);
      most = V::max(V::max(x, zero - x), most);
      zeros = V::fma(x, zero, zeros);
    }
    const float scale = int8_scale(first_lane(highest_lane(most))) + first_lane(lane_total(zeros));
    for (int d = 0; d < dim; ++d) to[d] = to_int8(head[d] / scale);
    return scale;
  } else {
    for (int d = 0; d < dim; ++d) to[d] = narrow<T>(head[d]);
    return 1;
  }
}

template <class V, class T>
void store_heads(const KvLayer& cache, int slot, const float* keys) {
  const int block = slot / cache.block_size, offset = slot % cache.block_size, dim = cache.head_dim;
  for (int64_t h = 0; h < cache.heads; ++h) {
    const KvHead<T> stored(cache, block, h);
    alignas(64) T key[kMaxHeadDim], value[kMaxHeadDim];
    const float key_scale = encode<V>(keys + h * dim, dim, key);
    const float value_scale = encode<V>(keys + (cache.heads + h) * dim, dim, value);
    if constexpr (KvHead<T>::kScaled) {
      stored.key_scales()[offset] = key_scale;
      stored.value_scales()[offset] = value_scale;
    }
    if (keys_in_panels(cache)) {
      put_in_panel(key, dim, offset % kLanes, stored.keys(offset & -kLanes));
    } else {
      std::copy_n(key, dim, stored.keys(offset));
    }
    std::fill(value + dim, value + value_size(cache), T{});
    for (int first = 0; first < dim; first += kPairGroup) {
      T* group = stored.value(offset) + first;
      for (int i = 0; i < kLanes; ++i) {
        group[pair_index<T>(i, 0)] = value[first + i];
        group[pair_index<T>(i, 1)] = value[first + kLanes + i];
      }
    }
  }
}

template <class V>
void rope_and_store(const RopeAndStore& op, int row) {
  const KvLayer& cache = op.cache;
  const int64_t dim = cache.head_dim, query_heads = op.qkv.cols / dim - int64_t{2} * cache.heads;
  auto* heads = op.qkv.row<float>(row);
  const float* rotation = op.rotations.row<float>(row);
  for (int h = 0; h < query_heads + cache.heads; ++h) {
    const Tensor& norm = h < query_heads ? op.query_norm : op.key_norm;
    if (norm) rms_norm<V>(heads + h * dim, norm.row<float>(0), dim, op.epsilon, heads + h * dim);
    rotate<V>(heads + h * dim, rotation, dim / 2);
    if (cache.dtype == DType::kInt8)
      spread<V>(heads + h * dim, dim, h < query_heads ? 1.0F / hadamard_size(dim) : 1);
  }
  const int slot = op.slots.row<int32_t>(0)[row];
  if (slot < 0) return;
  visit_cache_type(cache.dtype,
                   [&]<class T>(T) { store_heads<V, T>(cache, slot, heads + query_heads * dim); });
}

}  // namespace baton::cpu

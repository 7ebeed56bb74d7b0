// Rotation and the cache write.
#pragma once

#include "kernels/cpu/attention/lanes_inl.h"
#include "kernels/cpu/attention/lookahead_inl.h"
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
void store_head(const KvLayer& cache, const KvHead<T>& stored, int offset, const float* new_key,
                const float* new_value) {
  const int dim = cache.head_dim;
  alignas(64) T key[kMaxHeadDim], value[kMaxHeadDim];
  const float key_scale = encode<V>(new_key, dim, key), value_scale = encode<V>(new_value, dim, value);
  if constexpr (KvHead<T>::kScaled) {
    stored.key_scales()[offset] = key_scale;
    stored.value_scales()[offset] = value_scale;
  }
  if (keys_in_panels(cache)) {
    put_in_panel(key, dim, offset % kLanes, stored.keys(offset & -kLanes));
  } else {
    std::copy_n(key, dim, stored.keys(offset));
  }
  if (dim != value_size(cache)) std::fill(value + dim, value + value_size(cache), T{});
  for (int first = 0; first < dim; first += kPairGroup) {
    T* group = stored.value(offset) + first;
    for (int i = 0; i < kLanes; ++i) {
      group[pair_index<T>(i, 0)] = value[first + i];
      group[pair_index<T>(i, 1)] = value[first + kLanes + i];
    }
  }
}

/// RopeAndStore for one cache head and its share of the query heads.
template <class V, class T>
class HeadStore {
 public:
  HeadStore(const RopeAndStore& op, int head)
      : op_(op),
        cache_(op.cache),
        slots_(op.slots.row<int32_t>(0)),
        head_(head),
        dim_(cache_.head_dim),
        keys_(op.qkv.cols - (2 * cache_.heads - head) * dim_),
        values_(keys_ + cache_.heads * dim_),
        queries_(even_share(op.qkv.cols / dim_ - 2 * cache_.heads, cache_.heads, head) * dim_) {}

  // Inlined, or g++ finds that it has no effect and drops the call.
  BATON_INLINE void fetch(int row) const {
    const float* qkv = op_.qkv.row<float>(row);
    fetch_to_write(qkv + queries_.begin, queries_.size());
    fetch_to_write(qkv + keys_, dim_);
    fetch_to_write(qkv + values_, dim_);
    const int slot = slots_[row], offset = slot % cache_.block_size;
    if (slot < 0) return;
    fetch_to_write(stored(slot).value(offset), dim_);
    if (keys_in_panels(cache_) && (row == 0 || slots_[row - 1] != slot - 1 || offset % kLanes == 0))
      fetch_to_write(stored(slot).keys(offset & -kLanes), panel_size(dim_));
  }

  void run(int row) const {
    auto* qkv = op_.qkv.row<float>(row);
    const float* rotation = op_.rotations.row<float>(row);
    for (int first = queries_.begin; first < queries_.end; first += dim_)
      turn(qkv + first, op_.query_norm, rotation, 1.0F / hadamard_size(dim_));
    turn(qkv + keys_, op_.key_norm, rotation, 1);
    const int slot = slots_[row];
    if (slot >= 0) store_head<V>(cache_, stored(slot), slot % cache_.block_size, qkv + keys_, qkv + values_);
  }

 private:
  KvHead<T> stored(int slot) const { return {cache_, slot / cache_.block_size, head_}; }

  BATON_INLINE void turn(float* head, const Tensor& norm, const float* rotation, float factor) const {
    if (norm) rms_norm<V>(head, norm.row<float>(0), dim_, op_.epsilon, head);
    rotate<V>(head, rotation, dim_ / 2);
    if constexpr (KvHead<T>::kScaled) spread<V>(head, dim_, factor);
  }

  const RopeAndStore& op_;
  const KvLayer& cache_;
  const int32_t* slots_;
  const int head_, dim_;
  const int keys_, values_;  // these three are columns of qkv
  const Range queries_;
};

template <class V>
void rope_and_store(const RopeAndStore& op, Range rows, Range heads) {
  visit_cache_type(op.cache.dtype, [&]<class T>(T) {
    constexpr int kAhead = 2;  // rows
    for (int head = heads.begin; head < heads.end; ++head) {
      for (int row = rows.begin; row < std::min(rows.end, rows.begin + kAhead); ++row)
        HeadStore<V, T>(op, head).fetch(row);
    }
    for (int head = heads.begin; head < heads.end; ++head) {
      const HeadStore<V, T> store(op, head);
      for (int row = rows.begin; row < rows.end; ++row) {
        if (row + kAhead < rows.end) store.fetch(row + kAhead);
        store.run(row);
      }
    }
  });
}

}  // namespace baton::cpu

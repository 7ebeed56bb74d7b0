// Weighs a segment's values with tile products, for a cache in bfloat16 or int8. Queries and weights are
// rounded to bfloat16, which holds any int8 exactly.
//
// A product's row is one query, so one query and many give the same bits. Sums are cut after every *stretch*
// of 32 positions or dimensions, counted from zero, and a position that a query does not see adds zero.
#pragma once

#include "kernels/cpu/attention/queries_inl.h"
#include "kernels/cpu/attention/tile_operands_inl.h"
#include "kernels/cpu/attention/tile_sums_inl.h"

namespace baton::cpu {

template <class V, class Tiles, class T>
class TileWeigher {
 public:
  static constexpr int kGroup = kMaxGroup;

  TileWeigher(const Attention& op, const Queries<V>& queries, const Segment<T>& segment, Lookahead& ahead)
      : queries_(queries),
        segment_(segment),
        ahead_(ahead),
        scale_(op.scale * std::numbers::log2e_v<float>),
        dim_(op.cache.head_dim),
        width_(value_size(op.cache)),
        pace_(queries.count() > kGroup ? 1 : sizeof(T)),
        operands_(op.cache, segment, ahead, queries.count() > kGroup) {
    Tiles::ready();
  }

  void open_segment() { operands_.forget(); }

  /// A query's scores are measured against the first that it sees, so that each can become a weight as soon
  /// as it is known. Only where the weights then grow too large is the highest sought, and the work done
  /// again.
  void weigh(Range group, const Range* ranges, float* sums) {
    for (; rounded_ < group.end; ++rounded_) round_query(rounded_);
    const Work work{
        group, ranges, whole_groups({ranges[0].begin, ranges[group.size() - 1].end}), sums, {group.size()}};
    find_weights(work, true);
    V most = V::all(0);
    for (int q = 0; q < group.size(); ++q) most = V::max(V::load(total_of(work, q)), most);
    if (too_large(most)) [[unlikely]] {
      raise_bases(work);
      find_weights(work, false);
    }
    add_values(work);
    operands_.keep_until(work.whole.end);
  }

 private:
  static constexpr int kStretch = kPairGroup;

  struct Work {
    Range group;
    const Range* ranges;
    Range whole;  // the stretches that any of them sees
    float* sums;
    TileSums<Tiles> tiles;
  };

  void round_query(int q) {
    const float* query = queries_.query(q);
    for (int d = 0; d < width_; d += kStretch) {
      const V high = d + kLanes < dim_ ? load_some<V>(query + d + kLanes, dim_ - d - kLanes) : V::all(0);
      V::store_rounded(load_some<V>(query + d, dim_ - d), high, rounded_query(q, d));
    }
  }

  BATON_INLINE BFloat16* rounded_query(int64_t q, int64_t d) {
    return rounded_queries_ + (q - q % kGroup) * width_ + d * kGroup + q % kGroup * kStretch;
  }
  BATON_INLINE float* total_of(const Work& work, int q) const {
    return work.sums + kMaxGroup + q * (width_ + kLanes) + width_;
  }
  BATON_INLINE static bool too_large(V total) { return first_lane(highest_lane(total)) > 0x1p64F; }
  BATON_INLINE float* products_at(int position) { return products_[position / kStretch % 2]; }
  BATON_INLINE float score(int q, int position) {
    const float product = products_at(position)[q * kStretch + position % kStretch];
    return KvHead<T>::kScaled ? product * segment_.key_scales[position] : product;
  }

  // The tiles work on the next stretch while the vector units work on this one.
  void find_weights(const Work& work, bool choose_bases) {
    const int count = work.group.size(), begin = work.whole.begin, end = work.whole.end;
    for (int q = 0; q < count; ++q) V::all(0).store(total_of(work, q));
    operands_.prepare_keys(begin);
    if (begin + kStretch < end) operands_.prepare_keys(begin + kStretch);
    multiply_keys(work, begin);
    work.tiles.store(products_at(begin), kStretch);
    for (int first = begin; first < end; first += kStretch) {
      const int next = first + kStretch;
      if (next < end) multiply_keys(work, next);
      if (next + kStretch < end) operands_.prepare_keys(next + kStretch);
      for (int q = 0; q < count && first <= work.ranges[count - 1].begin; ++q) {
        const int seen = work.ranges[q].begin;
        if (choose_bases && first <= seen && seen < next) work.sums[q] = score(q, seen);
        shifts_[q] = -work.sums[q] * scale_;
      }
      const int half = count / 2;
      to_weights(work, {0, half}, first);
      if (next < end) work.tiles.store(products_at(next), kStretch);
      to_weights(work, {half, count}, first);
      fetch_queries(work, first - begin);
    }
  }

  // Each stretch asks for an eighth of the results that this segment finishes, and of the next group.
  BATON_INLINE void fetch_queries(const Work& work, int offset) const {
    const int first = offset * kGroup / kSegment, last = (offset + kStretch) * kGroup / kSegment;
    for (int i = first; i < std::min(last, work.group.size()); ++i) {
      const int q = work.group.begin + i;
      if (work.ranges[i].end < kSegment) queries_.fetch_result(q);
      if (q + kGroup >= rounded_ && q + kGroup < queries_.count()) queries_.fetch_query(q + kGroup);
    }
  }

  BATON_INLINE void to_weights(const Work& work, Range queries, int first) {
    if (queries.empty()) return;
    const bool all_seen =
        work.ranges[queries.end - 1].begin <= first && first + kStretch <= work.ranges[queries.begin].end;
    all_seen ? to_weights<false>(work, queries, first) : to_weights<true>(work, queries, first);
  }

  // A position always falls in the same lane of the total.
  template <bool kMasked>
  BATON_INLINE void to_weights(const Work& work, Range queries, int first) {
    const V scale = V::all(scale_), zero = V::all(0);
    V key_scales[2] = {scale, scale}, value_scales[2] = {}, positions[2];
    BATON_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int i = first + half * kLanes;
      positions[half] = lane_numbers<V>() + V::all(i);
      if constexpr (KvHead<T>::kScaled) {
        key_scales[half] = scale * V::load(segment_.key_scales + i);
        value_scales[half] = V::load(segment_.value_scales + i);
      }
    }
    const float* products = products_at(first);
    BFloat16* const rounded = weights_ + int64_t{first} * kGroup;
    const int64_t stride = width_ + kLanes;
    float* total = total_of(work, queries.begin);
    for (int64_t q = queries.begin; q < queries.end; ++q, total += stride) {
      V weights[2];
      BATON_UNROLL
      for (int64_t half = 0; half < 2; ++half) {
        const V product = V::load(products + q * kStretch + half * kLanes);
        V& weight = weights[half] = power_of_two(V::fma(product, key_scales[half], V::all(shifts_[q])));
        if constexpr (kMasked) {
          weight = V::if_less(positions[half], V::all(work.ranges[q].end), weight, zero);
          weight = V::if_less(positions[half], V::all(work.ranges[q].begin), zero, weight);
        }
      }
      (V::load(total) + (weights[0] + weights[1])).store(total);
      if constexpr (KvHead<T>::kScaled) {
        V::store_rounded(weights[0] * value_scales[0], weights[1] * value_scales[1], rounded + q * kStretch);
      } else {
        V::store_rounded(weights[0], weights[1], rounded + q * kStretch);
      }
    }
  }

  // 2^x, within 9 parts in 100,000: a fortieth of what rounding to bfloat16 may then do.
  BATON_INLINE static V power_of_two(V x) {
    const V f = x.fraction();
    const V series = V::fma(V::fma(V::all(0.077067F), f, V::all(0.227645F)), f, V::all(0.695117F));
    return V::fma(series, f, V::all(1)).doubled(x);
  }

  [[gnu::cold]] void raise_bases(const Work& work) {
    for (int first = work.whole.begin; first < work.whole.end; first += kStretch) {
      operands_.prepare_keys(first);
      multiply_keys(work, first);
      work.tiles.store(products_at(first), kStretch);
      for (int q = 0; q < work.group.size(); ++q) {
        if (!too_large(V::load(total_of(work, q)))) continue;
        const Range range = work.ranges[q];
        for (int i = std::max(first, range.begin); i < std::min(first + kStretch, range.end); ++i)
          work.sums[q] = std::max(work.sums[q], score(q, i));
      }
    }
  }

  BATON_INLINE void multiply_keys(const Work& work, int first) {
    const BFloat16 *low = operands_.keys(first), *high = operands_.keys(first + kLanes);
    const BFloat16* queries = rounded_query(work.group.begin, 0);
    work.tiles.clear();
    for (int64_t d = 0, width = width_; d < width; d += kStretch) {
      work.tiles.add(d, queries + d * kGroup, low + d * kLanes, high + d * kLanes);
      ahead_.fetch(pace_);
    }
  }

  // Values are made ready one stretch before the tiles load them.
  void add_values(const Work& work) {
    const int begin = work.whole.begin, end = work.whole.end;
    operands_.prepare_values(begin, 0);
    for (int d = 0; d < width_; d += kStretch) {
      work.tiles.clear();
      for (int first = begin; first < end; first += kStretch) {
        if (first + kStretch < end) {
          operands_.prepare_values(first + kStretch, d);
        } else if (d + kStretch < width_) {
          operands_.prepare_values(begin, d + kStretch);
        }
        const BFloat16* values = operands_.values(first, d);
        work.tiles.add(first, weights_ + int64_t{first} * kGroup, values, values + panel_size(kStretch));
        ahead_.fetch(pace_);
      }
      work.tiles.store(work.sums + kMaxGroup + d, width_ + kLanes);
    }
  }

  const Queries<V>& queries_;
  const Segment<T>& segment_;
  Lookahead& ahead_;
  const float scale_;  // to powers of two
  const int dim_;
  const int64_t width_;
  const int pace_;  // the lookahead's turns for each product
  int rounded_ = 0;
  float shifts_[kGroup];
  alignas(64) float products_[2][kGroup * kStretch];
  // These two are [stretch][query of a group][32].
  alignas(64) BFloat16 weights_[kSegment * kGroup];
  alignas(64) BFloat16 rounded_queries_[kMaxPieceQueries * kMaxHeadDim];
  TileOperands<V, T> operands_;
};

}  // namespace baton::cpu

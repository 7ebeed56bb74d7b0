// Weighs a segment's values with tile products, for a cache in bfloat16 or int8. Queries and weights are
// rounded to bfloat16, which holds any int8 exactly.
//
// A product's row is one query, so one query and many give the same bits. Sums are cut every 32 dimensions or
// positions, counted from zero, and a position that a query does not see adds zero.
#pragma once

#include "kernels/cpu/attention/queries_inl.h"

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
        pace_(ceil_div(8, ceil_div(queries.count(), kGroup))) {
    Tiles::ready();
  }

  void open_segment() {
    const Range whole = whole_groups(segment_.range);
    for (int panel = whole.begin / kLanes; panel < whole.end / kLanes; ++panel)
      panels_[panel] = keys_of(panel);
    for (int first = whole.begin; first < whole.end; first += 2) stage_values(first);
  }

  void weigh(Range group, const Range* ranges, float* sums) {
    for (; rounded_ < group.end; ++rounded_) round_query(rounded_);
    const int count = group.size();
    const Range whole = whole_groups({ranges[0].begin, ranges[count - 1].end});
    const int64_t stride = width_ + kLanes;
    float* const rows = sums + kMaxGroup;

    for (int i = whole.begin; i < whole.end; i += kPairGroup) {
      multiply(count, {rounded_queries_ + group.begin * width_, width_}, panels_[i / kLanes],
               panels_[i / kLanes + 1], width_, {scores_[0] + i, kScoreStride});
    }
    for (int q = 0; q < count; ++q) {
      if (!ranges[q].empty()) sums[q] = mask_scores<V>(segment_, ranges[q], scores_[q]);
    }
    for (int q = 0; q < count; ++q) {
      queries_.fetch(group.begin + q);
      if (!ranges[q].empty())
        to_weights(q, whole_groups(ranges[q]), whole, sums[q]).store(rows + q * stride + width_);
    }
    for (int d = 0; d < width_; d += kPairGroup) {
      const BFloat16* values = values_ + d * kSegment + whole.begin * kLanes;
      multiply(count, {weights_[0] + whole.begin, kWeightStride}, values, values + kLanes * kSegment,
               whole.size(), {rows + d, stride});
    }
  }

 private:
  // A line more than a power of two, so that a tile's rows spread over the cache's sets.
  static constexpr int64_t kScoreStride = kSegment + 16, kWeightStride = kSegment + 32;

  template <class Element>
  struct Rows {
    Element* first;
    int64_t stride;
  };

  void round_query(int q) {
    const float* query = queries_.query(q);
    for (int d = 0; d < width_; d += kPairGroup) {
      const V high = d + kLanes < dim_ ? load_some<V>(query + d + kLanes, dim_ - d - kLanes) : V::all(0);
      V::store_rounded(load_some<V>(query + d, dim_ - d), high, rounded_queries_ + q * width_ + d);
    }
  }

  // A panel of bfloat16 with width_ inputs.
  BATON_INLINE const BFloat16* keys_of(int panel) {
    const T* from = segment_.panels[panel];
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (dim_ == width_) return from;
    }
    BFloat16* const to = keys_ + panel * panel_size(width_);
    const int64_t size = panel_size(dim_);
    for (int64_t i = 0; i < size; i += kPairGroup) {
      if (i % (4 * kPairGroup) == 0) ahead_.fetch(1);
      V::store_pairs(V::template load_half<0>(from + i), V::template load_half<1>(from + i), to + i);
    }
    std::fill(to + size, to + panel_size(width_), BFloat16{});
    return to;
  }

  // Each 16 dimensions become a panel whose inputs are the positions.
  BATON_INLINE void stage_values(int position) {
    const T *even = segment_.values[position], *odd = segment_.values[position + 1];
    BFloat16* to = values_ + position * kLanes;
    if (pace_ == 8) ahead_.fetch(width_ * sizeof(T) / 64);
    for (int64_t d = 0, width = width_; d < width; d += kPairGroup, to += kPairGroup * kSegment) {
      V::store_pairs(V::template load_half<0>(even + d), V::template load_half<0>(odd + d), to);
      V::store_pairs(V::template load_half<1>(even + d), V::template load_half<1>(odd + d),
                     to + kLanes * kSegment);
    }
  }

  // 2^x, within 9 parts in 100,000: a twentieth of what rounding to bfloat16 then does.
  BATON_INLINE static V power_of_two(V x) {
    const V f = x.fraction();
    const V series = V::fma(V::fma(V::all(0.077067F), f, V::all(0.227645F)), f, V::all(0.695117F));
    return V::fma(series, f, V::all(1)).doubled(x);
  }

  // Returns the weights' sum, in which a position always falls in the same lane.
  BATON_INLINE V to_weights(int q, Range own, Range whole, float most) {
    const V scale = V::all(scale_), shift = V::all(-most * scale_), zero = V::all(0);
    V total = zero;
    for (int i = whole.begin; i < own.begin; i += kPairGroup) V::store_pairs(zero, zero, weights_[q] + i);
    for (int64_t i = own.begin; i < own.end; i += kPairGroup) {
      V low = power_of_two(V::fma(V::load(scores_[q] + i), scale, shift));
      V high = power_of_two(V::fma(V::load(scores_[q] + i + kLanes), scale, shift));
      total = total + (low + high);
      if constexpr (KvHead<T>::kScaled) {
        low = low * V::load(segment_.value_scales + i);
        high = high * V::load(segment_.value_scales + i + kLanes);
      }
      V::store_rounded(low, high, weights_[q] + i);
    }
    for (int i = own.end; i < whole.end; i += kPairGroup) V::store_pairs(zero, zero, weights_[q] + i);
    return total;
  }

  // out = left x two panels, for 16 rows or, if there are more, 32.
  BATON_INLINE void multiply(int rows, Rows<const BFloat16> left, const BFloat16* first,
                             const BFloat16* second, int inputs, Rows<float> out) {
    const bool tall = rows > kLanes;
    const int64_t left_bytes = left.stride * sizeof(BFloat16), out_bytes = out.stride * sizeof(float);
    Tiles::template zero<0>();
    Tiles::template zero<1>();
    if (tall) Tiles::template zero<2>(), Tiles::template zero<3>();
    for (int64_t k = 0; k < inputs; k += kPairGroup) {
      Tiles::template load<4>(left.first + k, left_bytes);
      Tiles::template stream<6>(first + k * kLanes, 64);
      Tiles::template dot_bf16<0, 4, 6>();
      Tiles::template stream<7>(second + k * kLanes, 64);
      Tiles::template dot_bf16<1, 4, 7>();
      if (tall) {
        Tiles::template load<5>(left.first + kLanes * left.stride + k, left_bytes);
        Tiles::template dot_bf16<2, 5, 6>();
        Tiles::template dot_bf16<3, 5, 7>();
      }
      ahead_.fetch(pace_);
    }
    Tiles::template store<0>(out.first, out_bytes);
    Tiles::template store<1>(out.first + kLanes, out_bytes);
    if (!tall) return;
    Tiles::template store<2>(out.first + kLanes * out.stride, out_bytes);
    Tiles::template store<3>(out.first + kLanes * out.stride + kLanes, out_bytes);
  }

  const Queries<V>& queries_;
  const Segment<T>& segment_;
  Lookahead& ahead_;
  const float scale_;  // to powers of two
  const int dim_;
  const int64_t width_;
  const int pace_;
  int rounded_ = 0;
  const BFloat16* panels_[kSegment / kLanes];
  alignas(64) float scores_[kGroup][kScoreStride];
  alignas(64) BFloat16 weights_[kGroup][kWeightStride];
  alignas(64) BFloat16 rounded_queries_[kMaxPieceQueries * kMaxHeadDim];
  alignas(64) BFloat16 keys_[kSegment * kMaxHeadDim], values_[kSegment * kMaxHeadDim];
};

}  // namespace baton::cpu

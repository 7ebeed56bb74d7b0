// A segment's keys and values as tiles take them: panels of bfloat16, with inputs in multiples of 32. Keys in
// bfloat16 mostly lie so in the cache. Values never do, since their inputs are positions, from several
// blocks.
#pragma once

#include "kernels/cpu/attention/lookahead_inl.h"

namespace baton::cpu {

/// Each is prepared 32 positions at a time, shortly before its use. For several groups of queries all that
/// has been prepared is kept. For one group only the last two are, so that they stay in the first-level
/// cache.
template <class V, class T>
class TileOperands {
 public:
  TileOperands(const KvLayer& cache, const Segment<T>& segment, Lookahead& ahead, bool keep)
      : segment_(segment), ahead_(ahead), dim_(cache.head_dim), width_(value_size(cache)), keep_(keep) {}

  void forget() { kept_ = 0; }
  /// All that later groups need before `position` has been prepared.
  void keep_until(int position) { kept_ = keep_ ? position : 0; }

  BATON_INLINE void prepare_keys(int first) {
    if (first < kept_ || keys_are_ready()) return;
    const int64_t size = panel_size(dim_);
    for (int position = first; position < first + kPairGroup; position += kLanes) {
      const T* from = segment_.panels[position / kLanes];
      BFloat16* const to = own_keys(position);
      for (int64_t i = 0; i < size; i += kPairGroup) {
        if (i % panel_size(kPairGroup) == 0 && !keep_) ahead_.fetch(1);
        V::store_pairs(V::template load_half<0>(from + i), V::template load_half<1>(from + i), to + i);
      }
      std::fill(to + size, to + panel_size(width_), BFloat16{});
    }
  }

  /// The panel of the 16 positions from `first` on.
  BATON_INLINE const BFloat16* keys(int first) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (keys_are_ready()) return segment_.panels[first / kLanes];
    }
    return own_keys(first);
  }

  BATON_INLINE void prepare_values(int first, int d) {
    if (first < kept_) return;
    BFloat16* to = values(first, d);
    const T* const* from = segment_.values + first;
    for (int part = 0; part < 4; ++part) {
      if (!keep_ && (sizeof(T) == 2 || part % 2 == 0)) ahead_.fetch(1);
      BATON_UNROLL
      for (int pair = 0; pair < 4; ++pair, from += 2, to += kPairGroup) {
        const T *even = from[0] + d, *odd = from[1] + d;
        const V even_high = V::template load_half<1>(even), odd_high = V::template load_half<1>(odd);
        V::store_pairs(V::template load_half<0>(even), V::template load_half<0>(odd), to);
        V::store_pairs(even_high, odd_high, to + panel_size(kPairGroup));
      }
    }
  }

  /// Two panels, for the 32 dimensions from `d` on.
  BATON_INLINE BFloat16* values(int first, int d) {
    const int stretches = whole_groups(segment_.range).size() / kPairGroup;
    const int64_t place = d / kPairGroup * stretches + first / kPairGroup;
    return values_ + (keep_ ? place : place % 2) * kPairGroup * kPairGroup;
  }

 private:
  BATON_INLINE bool keys_are_ready() const { return std::is_same_v<T, BFloat16> && dim_ == width_; }
  BATON_INLINE BFloat16* own_keys(int first) {
    return keys_ + (keep_ ? first : first % (2 * kPairGroup)) * width_;
  }

  const Segment<T>& segment_;
  Lookahead& ahead_;
  const int dim_;
  const int64_t width_;
  const bool keep_;
  int kept_ = 0;
  alignas(64) BFloat16 keys_[kSegment * kMaxHeadDim], values_[kSegment * kMaxHeadDim];
};

}  // namespace baton::cpu

// Weighs a segment's values with float multiply-adds. The queries of a group share each load of a key or a
// value, and nothing else: every one has its own range of positions, and sums over exactly that range, in
// order.
#pragma once

#include "kernels/cpu/attention/queries_inl.h"

namespace baton::cpu {

template <class V, class T>
class VectorWeigher {
 public:
  static constexpr int kGroup = 6;

  VectorWeigher(const Attention& op, const Queries<V>& queries, const Segment<T>& segment, Lookahead& ahead)
      : segment_(segment),
        ahead_(ahead),
        scale_(op.scale),
        dim_(op.cache.head_dim),
        stride_(sums_stride(op.cache)) {
    for (int q = 0; q < queries.count(); ++q) std::copy_n(queries.query(q), dim_, queries_ + q * stride_);
  }

  void open_segment() {}

  void weigh(Range group, const Range* ranges, float* sums) {
    const int count = group.size();
    score<kGroup>(queries_ + group.begin * stride_, count, {ranges[0].begin, ranges[count - 1].end});
    float* const rows = sums + kMaxGroup;
    std::fill_n(rows, count * stride_, 0.0F);
    for (int q = 0; q < count; ++q) {
      if (!ranges[q].empty()) sums[q] = mask(scores_[q], ranges[q]);
    }
    for (int q = 0; q < count; ++q) {
      if (!ranges[q].empty())
        to_weights(scores_[q], ranges[q], sums[q]).store(rows + (q + 1) * stride_ - kLanes);
    }
    add_values(count, ranges, rows);
  }

 private:
  // The pair groups in one round of an innermost loop. Only the usual type is worth the code.
  static constexpr int kUnrolled = std::is_same_v<T, BFloat16> && V::kByteShuffle ? 4 : 1;
  // The pair groups that one turn of the lookahead asks for.
  static constexpr int kTurn = Lookahead::kLines * 64 / int{kPairGroup * sizeof(T)};

  // The lookahead brings a segment only as far as the second-level cache, and keeps the first's queue of
  // misses long. So a few queries, which wait for every line, ask for it again so many positions ahead.
  static constexpr int kSoon = 2 * kLanes;

  // sums[r][i] += x[r * stride] * one half of the pair group at groups[i] + offset.
  template <int kHalf, int kRows, int kCount>
  BATON_INLINE static void add_terms(const float* x, int64_t stride, const T* const* groups, int64_t offset,
                                     V (&sums)[kRows][kCount]) {
    V terms[kCount];
    BATON_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const V factor = V::all(x[r * stride]);
      BATON_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (r == 0) terms[i] = V::template load_half<kHalf>(groups[i] + offset);
        sums[r][i].add_product(factor, terms[i]);
      }
    }
  }

  template <int kRows, int kPanels>
  BATON_INLINE static void add_keys(const float* queries, int64_t stride, const T* const* panels,
                                    const T* const* soon, int64_t d, V (&sums)[kRows][kPanels]) {
    BATON_UNROLL
    for (int p = 0; kRows < kGroup && p < kPanels; ++p) __builtin_prefetch(soon[p] + d * kLanes);
    add_terms<0>(queries + d, stride, panels, d * kLanes, sums);
    add_terms<1>(queries + d + 1, stride, panels, d * kLanes, sums);
  }

  template <int kRows>
  [[gnu::noinline]] void score(const float* queries, int count, Range range) {
    if constexpr (kRows > 1) {
      if (count < kRows) return score<kRows - 1>(queries, count, range);
    }
    constexpr int kPanels = V::kRegisters >= 32 || kRows <= 2 ? 2 : 1;
    const int64_t dim = dim_, stride = stride_;
    const Range whole = whole_groups(range);
    for (int first = range.begin & -(kPanels * kLanes); first < range.end; first += kPanels * kLanes) {
      const T *panels[kPanels], *soon[kPanels];
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        const int later = first + p * kLanes + kSoon;  // after the last keys come the first values
        panels[p] = segment_.panels[first / kLanes + p];
        soon[p] = later < whole.end ? segment_.panels[later / kLanes] : segment_.values[later - whole.size()];
      }
      V sums[kRows][kPanels];
      BATON_UNROLL
      for (int i = 0; i < kRows * kPanels; ++i) sums[i / kPanels][i % kPanels] = V::all(0);
      int64_t d = 0;
      for (; d + int64_t{2} * kUnrolled <= dim; d += int64_t{2} * kUnrolled) {
        if (d % (2 * kTurn / kPanels) == 0) ahead_.fetch(1);
        BATON_UNROLL
        for (int64_t i = 0; i < kUnrolled; ++i) add_keys(queries, stride, panels, soon, d + 2 * i, sums);
      }
      for (; kUnrolled > 1 && d < dim; d += 2) add_keys(queries, stride, panels, soon, d, sums);
      BATON_UNROLL
      for (int64_t i = 0; i < int64_t{kRows} * kPanels; ++i)
        sums[i / kPanels][i % kPanels].store(scores_[i / kPanels] + first + i % kPanels * kLanes);
    }
  }

  // Scales the scores, makes those that share a vector with `range` minus infinity, and returns the highest.
  float mask(float* scores, Range range) const {
    const V never = V::all(kMinusInfinity), lanes = lane_numbers<V>();
    V most = never;
    for (int i = range.begin & -kLanes; i < range.end; i += kLanes) {
      V score = V::load(scores + i);
      if constexpr (KvHead<T>::kScaled) score = score * V::load(segment_.key_scales + i);
      if (i < range.begin) score = V::if_less(lanes, V::all(range.begin - i), never, score);
      if (i + kLanes > range.end) score = V::if_less(lanes, V::all(range.end - i), score, never);
      score.store(scores + i);
      most = V::max(score, most);
    }
    return first_lane(highest_lane(most));
  }

  // Returns the weights' sum, in which a position always falls in the same lane.
  V to_weights(float* scores, Range range, float most) const {
    V total = V::all(0);
    for (int i = range.begin & -kLanes; i < range.end; i += kLanes) {
      V weights = exp_of((V::load(scores + i) - V::all(most)) * V::all(scale_));
      total = total + weights;
      if constexpr (KvHead<T>::kScaled) weights = weights * V::load(segment_.value_scales + i);
      weights.store(scores + i);
    }
    return total;
  }

  // Positions that all of the queries see are taken together; those before and after, query by query.
  void add_values(int count, const Range* ranges, float* rows) {
    const Range shared{ranges[count - 1].begin, ranges[0].end};
    if (shared.empty()) {
      for (int q = 0; q < count; ++q) add_range<1>(q, 1, ranges[q], rows);
      return;
    }
    for (int q = 0; q < count; ++q) {
      if (ranges[q].begin < shared.begin) add_range<1>(q, 1, {ranges[q].begin, shared.begin}, rows);
    }
    add_range<kGroup>(0, count, shared, rows);
    for (int q = 0; q < count; ++q) {
      if (shared.end < ranges[q].end) add_range<1>(q, 1, {shared.end, ranges[q].end}, rows);
    }
  }

  // rows += weights x values, for `count` queries from `first` on.
  template <int kRows>
  [[gnu::noinline]] void add_range(int first, int count, Range range, float* rows) {
    if constexpr (kRows > 1) {
      if (count < kRows) return add_range<kRows - 1>(first, count, range, rows);
    }
    if (range.empty()) return;
    for (int64_t d = 0; d < stride_ - kLanes; d += kPairGroup) {
      float* const sums = rows + first * stride_ + d;
      if constexpr (V::kRegisters >= 32 || kRows <= 3) {
        add_halves<kRows, 0, 2>(scores_[first], range, d, sums);
      } else {
        add_halves<kRows, 0, 1>(scores_[first], range, d, sums);
        add_halves<kRows, 1, 1>(scores_[first], range, d, sums + kLanes);
      }
    }
  }

  // The same for as many halves of the pair group at `d` as the registers have room for.
  template <int kRows, int kFirst, int kHalves>
  BATON_INLINE void add_halves(const float* weights, Range range, int64_t d, float* out) {
    const int64_t stride = stride_;
    V sums[kHalves][kRows][1];
    BATON_UNROLL
    for (int64_t i = 0; i < int64_t{kHalves} * kRows; ++i)
      sums[i / kRows][i % kRows][0] = V::load(out + i % kRows * stride + i / kRows * kLanes);
    int64_t first = range.begin;
    for (const int64_t last = range.end - kUnrolled; first <= last; first += kUnrolled) {
      if (first % (2 * kTurn / kHalves) < kUnrolled) ahead_.fetch(1);
      const T* const* soon = segment_.values + std::min(first + kSoon, last);
      BATON_UNROLL
      for (int i = 0; kRows < kGroup && kFirst == 0 && i < kUnrolled; ++i) __builtin_prefetch(soon[i] + d);
      add_positions<kUnrolled, kFirst>(weights + first, segment_.values + first, d, sums);
    }
    for (; kUnrolled > 1 && first < range.end; ++first)
      add_positions<1, kFirst>(weights + first, segment_.values + first, d, sums);
    BATON_UNROLL
    for (int64_t i = 0; i < int64_t{kHalves} * kRows; ++i)
      sums[i / kRows][i % kRows][0].store(out + i % kRows * stride + i / kRows * kLanes);
  }

  template <int kCount, int kFirst, int kHalves, int kRows>
  BATON_INLINE static void add_positions(const float* weights, const T* const* values, int64_t d,
                                         V (&sums)[kHalves][kRows][1]) {
    const float* again = weights;
    // Hides that these are the same weights. The compiler would keep them all, and spill sums.
    if constexpr (V::kRegisters < 32 && kHalves == 2) asm("" : "+r"(again));
    BATON_UNROLL
    for (int i = 0; i < kCount; ++i) {
      add_terms<kFirst>(weights + i, kSegment, values + i, d, sums[0]);
      if constexpr (kHalves == 2) add_terms<1>(again + i, kSegment, values + i, d, sums[1]);
    }
  }

  const Segment<T>& segment_;
  Lookahead& ahead_;
  const float scale_;
  const int dim_;
  const int64_t stride_;  // of a query, and of a row of sums
  alignas(64) float scores_[kGroup][kSegment];
  alignas(64) float queries_[kMaxPieceQueries * (kMaxHeadDim + kLanes)];
};

}  // namespace baton::cpu

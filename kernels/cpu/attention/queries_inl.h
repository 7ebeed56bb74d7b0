// The queries of a piece: what each sees, and its result over the segments so far.
#pragma once

#include "kernels/cpu/attention/lanes_inl.h"
#include "kernels/cpu/attention/lookahead_inl.h"

namespace baton::cpu {

/// Queries count from the piece's first.
template <class V>
class Queries {
 public:
  Queries(const Attention& op, const AttentionPiece& piece)
      : scale_(op.scale),
        count_(piece.queries.size()),
        dim_(op.cache.head_dim),
        stride_(sums_stride(op.cache)) {
    const int heads = piece.heads.size();
    Range seen = piece.seen_by(piece.queries.begin, op.cache.window);
    int row = piece.span.first_row + piece.queries.begin / heads, head = piece.queries.begin % heads;
    for (int q = 0; q < count_; ++q) {
      const int64_t column = int64_t{piece.heads.begin + head} * dim_;
      places_[q] = {op.queries.row<float>(row) + column, op.out.row<float>(row) + column, seen.begin,
                    seen.end};
      if (++head < heads) continue;
      head = 0, ++row, ++seen.end;
      if (op.cache.window > 0) seen.begin = std::max(0, seen.end - op.cache.window);
    }
  }

  int count() const { return count_; }
  const float* query(int q) const { return places_[q].query; }
  Range seen(int q) const { return {places_[q].begin, places_[q].end}; }
  bool finite() const { return finite_; }

  BATON_INLINE void fetch_query(int q) const {
    for (int d = 0; d < dim_; d += kLanes) __builtin_prefetch(query(q) + d, 0, 2);
  }
  BATON_INLINE void fetch_result(int q) const { fetch_to_write(places_[q].out, dim_); }

  /// Takes in the sums of the segment at `base`, and writes the result of each query that sees no later one.
  void merge(Range group, int base, const float* sums) {
    alignas(64) float overall[kMaxGroup], kept[kMaxGroup], added[kMaxGroup];
    for (int i = 0; i < group.size(); i += kLanes) {
      // Lanes past the group could hold subnormals, which take a hundred times as long.
      const V lanes = lane_numbers<V>(), count = V::all(group.size() - i), zero = V::all(0);
      const V before = V::if_less(lanes, count, V::load(bases_ + group.begin + i), zero);
      const V now = V::if_less(lanes, count, V::load(sums + i), zero), most = V::max(before, now);
      most.store(overall + i);
      exp_of((before - most) * V::all(scale_)).store(kept + i);
      exp_of((now - most) * V::all(scale_)).store(added + i);
    }
    const int64_t stride = stride_;
    V zeros = V::all(0);
    for (int i = 0, q = group.begin; q < group.end; ++i, ++q) {
      if (seen(q).end <= base || seen(q).begin >= base + kSegment) continue;
      const bool first = seen(q).begin >= base, last = seen(q).end <= base + kSegment;
      const float* row = sums + kMaxGroup + i * stride;
      float* const merged = merged_ + q * stride;
      bases_[q] = first ? sums[i] : overall[i];
      if (!first) {
        const V keep = V::all(kept[i]), add = V::all(added[i]);
        for (int64_t d = 0; d < stride; d += kLanes)
          V::fma(V::load(row + d), add, V::load(merged + d) * keep).store(merged + d);
        row = merged;
      } else if (!last) {
        for (int64_t d = 0; d < stride; d += kLanes) V::load(row + d).store(merged + d);
      }
      if (last) zeros = zeros + finish(row, places_[q].out);
    }
    finite_ = finite_ && first_lane(lane_total(zeros)) == 0;
  }

 private:
  struct Place {
    const float* query;
    float* out;
    int begin, end;
  };

  // Returns zeros if the result is finite. Adding zero makes all zeros positive, whatever was summed.
  BATON_INLINE V finish(const float* row, float* out) const {
    const V zero = V::all(0), share = V::all(1 / first_lane(lane_total(V::load(row + stride_ - kLanes))));
    V zeros = zero;
    for (int d = 0, dim = dim_; d < dim; d += kLanes) {
      const V result = V::fma(V::load(row + d), share, zero);
      store_some(result, out + d, dim - d);
      zeros = V::fma(result, zero, zeros);
    }
    return zeros;
  }

  const float scale_;
  const int count_, dim_;
  const int64_t stride_;
  bool finite_ = true;
  Place places_[kMaxPieceQueries];
  float bases_[kMaxPieceQueries + kLanes];
  alignas(64) float merged_[kMaxPieceQueries * (kMaxHeadDim + kLanes)];
};

}  // namespace baton::cpu

// Paged attention. A segment is weighed by itself, against a base of its own, and segments are merged in
// order. So the bits are the same whether one thread takes them all or each thread takes one.
#pragma once

#include "kernels/cpu/attention/tile_weigher_inl.h"
#include "kernels/cpu/attention/vector_weigher_inl.h"

namespace baton::cpu {

/// Leaves the arrays in it as they were.
template <class State, class... Arguments>
State& place_in(AttentionWorkspace& workspace, const Arguments&... arguments) {
  static_assert(sizeof(State) <= sizeof workspace.bytes);
  return *new (workspace.bytes) State(arguments...);
}

/// A Weigher takes Weigher::kGroup queries at a time. Given the positions of the segment that each sees, it
/// writes their sums as sums_size describes them.
template <class V, class T, class Weigher>
class PieceAttention {
 public:
  PieceAttention(const Attention& op, const AttentionPiece& piece)
      : op_(op), piece_(piece), queries_(op, piece), weigher_(op, queries_, segment_, ahead_) {}

  bool run(const AttentionPiece& next, float* saved) {
    const auto first_base = [](const AttentionPiece& piece) {
      return piece.positions.begin / kSegment * kSegment;
    };
    for (int base = first_base(piece_); base < piece_.positions.end; base += kSegment) {
      const bool last = base + kSegment >= piece_.positions.end;
      ahead_.aim<T>(op_, last ? next : piece_, last ? first_base(next) : base + kSegment);
      ahead_.fetch(2);
      segment_.open(op_, piece_, base);
      ahead_.fetch(2);
      weigher_.open_segment();
      for (int q = 0; q < queries_.count(); q += Weigher::kGroup)
        take({q, std::min(queries_.count(), q + Weigher::kGroup)}, base, saved);
    }
    return queries_.finite();
  }

 private:
  void take(Range group, int base, float* saved) {
    Range ranges[Weigher::kGroup];
    for (int i = 0; i < group.size(); ++i) ranges[i] = within_segment(queries_.seen(group.begin + i), base);
    if (ranges[0].begin >= ranges[group.size() - 1].end) return;
    weigher_.weigh(group, ranges, sums_);
    if (saved == nullptr) return queries_.merge(group, base, sums_);
    std::copy_n(sums_, group.size(), saved + group.begin);
    std::copy(sums_ + kMaxGroup, sums_ + sums_size(op_.cache, group.size()),
              saved + sums_size(op_.cache, group.begin));
  }

  const Attention& op_;
  const AttentionPiece& piece_;
  Queries<V> queries_;
  Lookahead ahead_;
  Segment<T> segment_;
  Weigher weigher_;
  alignas(64) float sums_[sums_size({.head_dim = kMaxHeadDim}, kMaxGroup)];
};

/// Tiles is void where there are none.
template <class V, class Tiles>
bool attend(const Attention& op, const AttentionPiece& piece, const AttentionPiece& next, float* sums,
            AttentionWorkspace& workspace) {
  return visit_cache_type(op.cache.dtype, [&]<class T>(T) {
    constexpr bool kInTiles = !std::is_void_v<Tiles> && (std::is_same_v<T, BFloat16> || KvHead<T>::kScaled);
    using Weigher = std::conditional_t<kInTiles, TileWeigher<V, Tiles, T>, VectorWeigher<V, T>>;
    return place_in<PieceAttention<V, T, Weigher>>(workspace, op, piece).run(next, sums);
  });
}

template <class V>
bool merge(const Attention& op, const AttentionPiece& piece, const float* sums,
           AttentionWorkspace& workspace) {
  auto& queries = place_in<Queries<V>>(workspace, op, piece);
  for (int base = piece.positions.begin / kSegment * kSegment; base < piece.positions.end; base += kSegment) {
    queries.merge({0, queries.count()}, base, sums);
    sums += sums_size(op.cache, queries.count());
  }
  return queries.finite();
}

}  // namespace baton::cpu

// Asks for the next segment's memory a little at a time, so that it arrives during this one's arithmetic.
#pragma once

#include "kernels/cpu/attention/segment_inl.h"

namespace baton::cpu {

/// Memory gives most when several pages are read at once. So a segment is cut into runs of up to a page, and
/// each turn asks for the next line in each of kLines runs.
class Lookahead {
 public:
  static constexpr int kLines = 8;

  template <class T>
  void aim(const Attention& op, const AttentionPiece& piece, int base) {
    count_ = first_ = offset_ = 0;
    if (piece.positions.empty()) return;
    // A small block is taken whole, and a large one by the keys or values of 16 tokens.
    const bool whole = op.cache.block_size <= 2 * kLanes;
    const int bytes = whole ? op.cache.head_bytes : sizeof(T) * kLanes * op.cache.head_dim;
    const int runs = ceil_div(bytes, kPage);
    length_ = ceil_div(bytes, runs);
    const auto add = [&](const T* start) {
      for (int64_t run = 0; run < runs; ++run)
        starts_[count_++] = reinterpret_cast<const std::byte*>(start) + run * length_;
    };
    for_blocks<T>(op, piece, base, [&](const KvHead<T>& head, Range offsets, int) {
      if (whole) return add(head.keys(0));
      for (int i = offsets.begin & -kLanes; i < offsets.end; i += kLanes) {
        add(head.keys(i));
        add(head.value(i));
      }
    });
    std::fill_n(starts_ + count_, kLines, starts_[count_ - 1]);
  }

  BATON_INLINE void fetch(int turns) {
    for (; turns > 0 && first_ < count_; --turns) {
      BATON_UNROLL
      for (int64_t i = 0; i < kLines; ++i) __builtin_prefetch(starts_[first_ + i] + offset_, 0, 2);
      offset_ += 64;
      if (offset_ >= length_) offset_ = 0, first_ += kLines;
    }
  }

 private:
  static constexpr int kPage = 4096;

  int count_ = 0, length_ = 0;                      // of the runs
  int first_ = 0, offset_ = 0;                      // the next turn's
  const std::byte* starts_[4 * kSegment + kLines];  // the largest segment is 256 pages, in under 600 runs
};

/// Asks for lines that will soon be written. Stores alone would wait for them one by one.
template <class T>
BATON_INLINE void fetch_to_write(const T* begin, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(begin + i, 1);
}

}  // namespace baton::cpu

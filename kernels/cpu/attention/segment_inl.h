// Finds a segment's keys and values through the block table.
#pragma once

#include "kernels/cpu/attention/kernels.h"
#include "kernels/cpu/target.h"

namespace baton::cpu {

/// The smallest range of whole pair groups that holds `range`.
constexpr Range whole_groups(Range range) {
  return {range.begin / kPairGroup * kPairGroup, round_up(range.end, kPairGroup)};
}

/// The part of `positions` in the segment that starts at `base`, counted from there.
constexpr Range within_segment(Range positions, int base) {
  return {std::clamp(positions.begin - base, 0, kSegment), std::clamp(positions.end - base, 0, kSegment)};
}

/// Calls visit(head of a block, offsets in the block, index in the segment of the first of them) for all that
/// a piece reads in the segment at `base`.
template <class T, class Visitor>
BATON_INLINE void for_blocks(const Attention& op, const AttentionPiece& piece, int base, Visitor visit) {
  const Range range = within_segment(piece.positions, base);
  const int size = op.cache.block_size;
  const int32_t* block =
      op.block_tables.row<int32_t>(0) + piece.span.table_offset + (base + range.begin) / size;
  for (int i = range.begin, offset = (base + i) % size; i < range.end; offset = 0) {
    const int count = std::min(range.end - i, size - offset);
    visit(KvHead<T>(op.cache, *block++, piece.cache_head), Range{offset, offset + count}, i);
    i += count;
  }
}

/// What a piece reads in one segment, filled out to whole pair groups of positions. In the filling, values
/// and scales are zero, and keys may be anything.
template <class T>
class Segment {
 public:
  Range range;
  const T* panels[kSegment / kLanes];
  const T* values[kSegment];
  alignas(64) float key_scales[kSegment], value_scales[kSegment];  // only in int8

  void open(const Attention& op, const AttentionPiece& piece, int base) {
    range = within_segment(piece.positions, base);
    const int64_t width = value_size(op.cache);
    for_blocks<T>(op, piece, base, [&](const KvHead<T>& head, Range offsets, int first) {
      find_keys(op.cache, head, offsets, first);
      const T* value = head.value(offsets.begin);
      for (int i = 0; i < offsets.size(); ++i) values[first + i] = value + i * width;
      if constexpr (KvHead<T>::kScaled) {
        copy_scales(head.key_scales() + offsets.begin, offsets.size(), key_scales + first);
        copy_scales(head.value_scales() + offsets.begin, offsets.size(), value_scales + first);
      }
    });
    const Range whole = whole_groups(range);
    fill({whole.begin, range.begin});
    fill({range.end, whole.end});
    panels[whole.begin / kLanes] = panels[range.begin / kLanes];
    panels[whole.end / kLanes - 1] = panels[(range.end - 1) / kLanes];
  }

 private:
  BATON_INLINE void find_keys(const KvLayer& cache, const KvHead<T>& head, Range offsets, int first) {
    const int dim = cache.head_dim, shift = first - offsets.begin;
    if (keys_in_panels(cache)) {
      for (int i = offsets.begin & -kLanes; i < offsets.end; i += kLanes)
        panels[(i + shift) / kLanes] = head.keys(i);
      return;
    }
    for (int i = first; i < first + offsets.size(); ++i) {
      T* const panel = gathered_ + i / kLanes * panel_size(dim);
      put_in_panel(head.keys(i - shift), dim, i % kLanes, panel);
      panels[i / kLanes] = panel;
    }
  }

  BATON_INLINE static void copy_scales(const float* from, int count, float* to) {
    if (count == kLanes) {
      std::memcpy(to, from, kLanes * sizeof(float));  // no call, for the usual block
    } else {
      std::copy_n(from, count, to);
    }
  }

  void fill(Range positions) {
    alignas(64) static constexpr T kZeros[kMaxHeadDim] = {};
    for (int i = positions.begin; i < positions.end; ++i) {
      values[i] = kZeros;
      if constexpr (KvHead<T>::kScaled) key_scales[i] = value_scales[i] = 0;
    }
  }

  alignas(64) T gathered_[kSegment * kMaxHeadDim];
};

}  // namespace baton::cpu

// Attention and the cache write, as one instruction set does them.
#pragma once

#include "kernels/attention.h"
#include "kernels/cpu/attention/kv_head.h"

namespace baton::cpu {

inline constexpr int kMaxHeadDim = 512;

/// Up to kTileRows of the (row, query head) pairs of one sequence that read one cache head.
struct AttentionTile {
  AttentionSpan span;
  int cache_head;
  Range heads;  // the query heads that read it
  Range pairs;  // pair i is row i / heads.size() of the span, and head i % heads.size() of `heads`
};

struct AttentionKernels {
  void (*rope_and_store)(const RopeAndStore& op, int row);
  void (*attend)(const Attention& op, const AttentionTile& tile);
};

}  // namespace baton::cpu

// Attention and the cache write, as one instruction set does them.
#pragma once

#include <algorithm>

#include "kernels/attention.h"
#include "kernels/cpu/attention/kv_head.h"

namespace baton::cpu {

inline constexpr int kMaxHeadDim = 512;
inline constexpr int kMaxPieceQueries = 256;
/// The most queries that weigh a segment together, and so the most in a piece that is split by segments.
inline constexpr int kMaxGroup = 32;

/// Some of the queries of one sequence that read one cache head.
struct AttentionPiece {
  AttentionSpan span;
  int cache_head;
  Range heads;      // the query heads that read it
  Range queries;    // query i is row i / heads.size() of the span, and head i % heads.size() of `heads`
  Range positions;  // those that it reads: all that the queries see, or one segment of them

  constexpr Range seen_by(int query, int window) const {
    const int end = span.first_position + query / heads.size() + 1;
    return {window > 0 ? std::max(0, end - window) : 0, end};
  }
  constexpr Range seen_by_any(int window) const {
    return {seen_by(queries.begin, window).begin, seen_by(queries.end - 1, window).end};
  }
};

/// What a segment gives a group of queries is kMaxGroup bases, the scores that weigh 1, and then a row for
/// each query: its weighted values, and 16 lanes that add up to its weights.
constexpr int64_t sums_stride(const KvLayer& cache) { return value_size(cache) + kLanes; }
constexpr int64_t sums_size(const KvLayer& cache, int queries) {
  return kMaxGroup + queries * sums_stride(cache);
}

/// One thread's. Small heads touch little of it.
struct AttentionWorkspace {
  alignas(64) std::byte bytes[size_t{2} << 20];
};

/// attend and merge return whether all that they wrote is finite. If not, a value may have spoilt rows that
/// do not see it.
struct AttentionKernels {
  /// For these cache heads, and as large a share of the query heads.
  void (*rope_and_store)(const RopeAndStore& op, Range rows, Range heads);
  /// Meanwhile fetches what `next` reads first. With `sums`, it only leaves its one segment's sums there.
  bool (*attend)(const Attention& op, const AttentionPiece& piece, const AttentionPiece& next, float* sums,
                 AttentionWorkspace& workspace);
  /// Finishes a piece from the sums of all its segments, one after another.
  bool (*merge)(const Attention& op, const AttentionPiece& piece, const float* sums,
                AttentionWorkspace& workspace);
};

}  // namespace baton::cpu

#include "kernels/cpu/attention/paged_attention.h"

#include <cstring>

#include "common/errors.h"
#include "kernels/cpu/row_pieces.h"

namespace baton::cpu {
namespace {

// Work is cut finer where a piece would otherwise be more than this part of a thread's share.
constexpr int kPiecesPerThread = 8;

AttentionSpan span_at(const Attention& op, int index) {
  AttentionSpan span;
  std::memcpy(&span, op.spans.row<int32_t>(index), sizeof span);
  return span;
}

Range segments_of(const AttentionSpan& span, int window) {
  const Range seen = AttentionPiece{span, 0, {0, 1}, {0, span.rows}}.seen_by_any(window);
  return {seen.begin / kSegment, ceil_div(seen.end, kSegment)};
}

}  // namespace

PagedAttention::PagedAttention(const AttentionKernels& kernels, ThreadPool& pool)
    : kernels_(kernels),
      pool_(pool),
      workspaces_(std::make_unique_for_overwrite<AttentionWorkspace[]>(pool.size())),
      counters_(size_t{kPiecesPerThread} * pool.size()) {}

size_t PagedAttention::kv_head_bytes(const KvLayer& layer) {
  if (layer.head_dim > kMaxHeadDim) {
    reject("the model's head_dim is {}; the CPU kernels take at most {}", layer.head_dim, kMaxHeadDim);
  }
  return visit_cache_type(layer.dtype, [&]<class T>(T) { return KvHead<T>::bytes(layer); });
}

void PagedAttention::run(const RopeAndStore& op) {
  // A thread gets about what it will get of the attention: a few rows are likely to be as many sequences, and
  // are shared out; a prompt is shared out by heads. What it writes is then in its own cache.
  constexpr int kRowsPerPiece = 32;
  const int rows = op.qkv.rows, heads = op.cache.heads, parts = ceil_div(rows, kRowsPerPiece);
  if (parts <= 1)
    return for_rows(pool_, rows, [&](int row) { kernels_.rope_and_store(op, {row, row + 1}, {0, heads}); });
  pool_.for_each(heads * parts, [&](int item, int) {
    const int head = item / parts, first = (parts - 1 - item % parts) * kRowsPerPiece;
    kernels_.rope_and_store(op, {first, std::min(rows, first + kRowsPerPiece)}, {head, head + 1});
  });
}

void PagedAttention::run(const Attention& op) {
  const int items = plan(op);
  pool_.for_each(items,
                 [&](int item, int thread) { run_item(op, item, item + 1 == items, workspaces_[thread]); });
}

// Work is counted in segments for each group of queries. Returns the number of pieces.
int PagedAttention::plan(const Attention& op) {
  const int heads = op.cache.heads;
  const auto groups_in = [&](const AttentionSpan& span) { return ceil_div(span.rows * op.group, kMaxGroup); };
  plans_.clear();
  int64_t work = 0;
  for (int s = 0; s < op.spans.rows; ++s) {
    const AttentionSpan span = span_at(op, s);
    if (span.rows == 0) continue;
    plans_.push_back({span});
    work += int64_t{heads} * groups_in(span) * segments_of(span, op.cache.window).size();
  }
  const int64_t fair = pool_.size() == 1 ? work : ceil_div<int64_t>(work, std::ssize(counters_));

  int items = 0, counters = 0;
  int64_t sums = 0;
  for (SpanPlan& plan : plans_) {
    const int groups = groups_in(plan.span), segments = segments_of(plan.span, op.cache.window).size();
    plan.first_item = items;
    if (groups == 1 && segments > fair) {
      plan.parts = segments;
      plan.first_counter = std::exchange(counters, counters + heads);
      plan.first_sum = sums;
      sums += sums_size(op.cache, plan.span.rows * op.group) * heads * segments;
    } else {
      plan.parts =
          ceil_div<int>(groups, std::clamp<int64_t>(fair / segments, 1, kMaxPieceQueries / kMaxGroup));
    }
    items += heads * plan.parts;
  }
  BATON_CHECK(counters <= std::ssize(counters_));
  if (sums > std::ssize(sums_)) sums_.resize(2 * sums);
  return items;
}

const PagedAttention::SpanPlan& PagedAttention::plan_of(int item) const {
  return *std::prev(std::ranges::upper_bound(plans_, item, {}, &SpanPlan::first_item));
}

// It has no queries where a rank holds fewer of a head's queries than the plan allows for.
AttentionPiece PagedAttention::piece_at(const Attention& op, int item) const {
  const SpanPlan& plan = plan_of(item);
  const int head = (item - plan.first_item) / plan.parts, part = (item - plan.first_item) % plan.parts;
  const Range heads{std::max(0, head * op.group - op.first_in_group),
                    std::min(op.queries.cols / op.cache.head_dim, (head + 1) * op.group - op.first_in_group)};
  AttentionPiece piece{plan.span, head, heads, {0, std::max(0, plan.span.rows * heads.size())}};
  if (plan.first_counter < 0) {
    // Later rows see more, so they go first, and the threads end on small pieces.
    const Range share =
        even_share(ceil_div(piece.queries.end, kMaxGroup), plan.parts, plan.parts - 1 - part) * kMaxGroup;
    piece.queries = {share.begin, std::min(share.end, piece.queries.end)};
  }
  if (piece.queries.empty()) return piece;
  piece.positions = piece.seen_by_any(op.cache.window);
  if (plan.first_counter >= 0) {
    const int base = (piece.positions.begin / kSegment + part) * kSegment;
    piece.positions = {std::max(piece.positions.begin, base), std::min(piece.positions.end, base + kSegment)};
  }
  return piece;
}

void PagedAttention::run_item(const Attention& op, int item, bool last, AttentionWorkspace& workspace) {
  AttentionPiece piece = piece_at(op, item);
  if (piece.queries.empty()) return;
  const AttentionPiece next = last ? AttentionPiece{} : piece_at(op, item + 1);
  const SpanPlan& plan = plan_of(item);
  if (plan.first_counter < 0) {
    if (!kernels_.attend(op, piece, next, nullptr, workspace)) redo_by_rows(op, piece, workspace);
    return;
  }

  const int64_t head_size = sums_size(op.cache, plan.span.rows * op.group) * plan.parts;
  float* const sums = sums_.data() + plan.first_sum + piece.cache_head * head_size;
  const int part = (item - plan.first_item) % plan.parts;
  kernels_.attend(op, piece, next, sums + part * sums_size(op.cache, piece.queries.size()), workspace);
  // Whoever does a head's last segment merges them all, so no thread waits.
  std::atomic<int>& done = counters_[plan.first_counter + piece.cache_head].segments_done;
  if (done.fetch_add(1, std::memory_order_acq_rel) + 1 < plan.parts) return;
  done.store(0, std::memory_order_relaxed);
  piece.positions = piece.seen_by_any(op.cache.window);
  if (!kernels_.merge(op, piece, sums, workspace)) redo_by_rows(op, piece, workspace);
}

// Tiles give weight zero to what only other rows see, and zero times infinity is NaN.
void PagedAttention::redo_by_rows(const Attention& op, const AttentionPiece& piece,
                                  AttentionWorkspace& workspace) const {
  AttentionPiece row = piece;
  for (int first = piece.queries.begin; first < piece.queries.end; first = row.queries.end) {
    row.queries = {first, std::min(piece.queries.end, round_up(first + 1, piece.heads.size()))};
    row.positions = row.seen_by_any(op.cache.window);
    kernels_.attend(op, row, {}, nullptr, workspace);
  }
}

}  // namespace baton::cpu

#include "kernels/cpu/attention/paged_attention.h"

#include <cstring>

#include "common/errors.h"
#include "kernels/cpu/row_pieces.h"

namespace baton::cpu {

size_t PagedAttention::kv_head_bytes(const KvLayer& layer) {
  if (layer.head_dim > kMaxHeadDim) {
    reject("the model's head_dim is {}; the CPU kernels take at most {}", layer.head_dim, kMaxHeadDim);
  }
  return visit_float_type(layer.dtype, [&]<class T>(T) { return KvHead<T>::bytes(layer); });
}

void PagedAttention::run(const RopeAndStore& op) {
  for_rows(pool_, op.qkv.rows, [&](int row) { kernels_.rope_and_store(op, row); });
}

void PagedAttention::run(const Attention& op) {
  const int query_heads = op.queries.cols / op.cache.head_dim;
  tiles_.clear();
  for (int s = 0; s < op.spans.rows; ++s) {
    AttentionSpan span;
    std::memcpy(&span, op.spans.row<int32_t>(s), sizeof span);
    for (int head = 0; head < op.cache.heads; ++head) {
      const Range heads{std::max(0, head * op.group - op.first_in_group),
                        std::min(query_heads, (head + 1) * op.group - op.first_in_group)};
      const int pairs = span.rows * heads.size(), tiles = ceil_div(pairs, kTileRows);
      for (int t = 0; t < tiles; ++t) tiles_.push_back({span, head, heads, even_share(pairs, tiles, t)});
    }
  }
  pool_.for_each(tiles_.size(), [&](int item, int) { kernels_.attend(op, tiles_[item]); });
}

}  // namespace baton::cpu

// Paged attention. The queries of a tile share each load of a key or a value, and nothing else: every one
// has its own range of positions, and sums over exactly that range, in order.
#pragma once

#include "kernels/cpu/attention/kernels.h"
#include "kernels/cpu/dense/matmul_inl.h"

namespace baton::cpu {

template <class V, class T>
class TileAttention {
 public:
  TileAttention(const Attention& op, const AttentionTile& tile)
      : op_(op),
        cache_(op.cache),
        tile_(tile),
        table_(op.block_tables.row<int32_t>(0) + tile.span.table_offset),
        count_(tile.pairs.size()),
        dim_(cache_.head_dim),
        width_(KvHead<T>::value_size(cache_)) {}

  void run() {
    for (int q = 0; q < count_; ++q) {
      const int end = tile_.span.first_position + (tile_.pairs.begin + q) / tile_.heads.size() + 1;
      seen_[q] = {cache_.window > 0 ? std::max(0, end - cache_.window) : 0, end};
      std::copy_n(place_in(op_.queries, q), dim_, queries_ + q * width_);
      most_[q] = kMinusInfinity;
      total_[q] = 0;
    }
    std::fill_n(merged_, count_ * width_, 0.0F);
    for (int base = seen_[0].begin / kSegment * kSegment; base < seen_[count_ - 1].end; base += kSegment) {
      take_segment(base);
    }
    for (int q = 0; q < count_; ++q) {
      for (int d = 0; d < dim_; d += kLanes) {
        store_some(V::load(merged_ + q * width_ + d) / V::all(total_[q]), place_in(op_.out, q) + d, dim_ - d);
      }
    }
  }

 private:
  // The queries whose sums for one pair group of a value fit in registers.
  static constexpr int kWeighRows = V::kRegisters >= 32 ? kTileRows : 3;

  float* place_in(const Tensor& tensor, int q) const {
    const int pair = tile_.pairs.begin + q, heads = tile_.heads.size();
    return tensor.row<float>(tile_.span.first_row + pair / heads) +
           int64_t{tile_.heads.begin + pair % heads} * dim_;
  }

  KvHead<T> block_at(int position) const {
    return {cache_, table_[position / cache_.block_size], tile_.cache_head};
  }

  // From here on, ranges count from the segment's base.
  void take_segment(int base) {
    Range ranges[kTileRows];
    for (int q = 0; q < count_; ++q) {
      ranges[q] = {std::clamp(seen_[q].begin - base, 0, kSegment),
                   std::clamp(seen_[q].end - base, 0, kSegment)};
    }
    const Range any{ranges[0].begin, ranges[count_ - 1].end};
    find_values(base, any);
    score(base, any);
    float most[kTileRows], total[kTileRows];
    for (int q = 0; q < count_; ++q) {
      if (ranges[q].empty()) continue;
      // Whole vectors, so that a position always falls in the same lane of the sum.
      const int first = ranges[q].begin / kLanes * kLanes, end = round_up(ranges[q].end, kLanes);
      std::fill(scores_[q] + first, scores_[q] + ranges[q].begin, kMinusInfinity);
      std::fill(scores_[q] + ranges[q].end, scores_[q] + end, kMinusInfinity);
      const std::span<const float> scores(scores_[q] + first, end - first);
      most[q] = maximum<V>(scores);
      total[q] = exponentials<V>(scores, most[q], op_.scale, scores_[q] + first);
    }
    std::fill_n(partial_, count_ * width_, 0.0F);
    for (int q = 0; q < count_; q += kWeighRows) weigh_group({q, std::min(count_, q + kWeighRows)}, ranges);
    for (int q = 0; q < count_; ++q) {
      if (!ranges[q].empty()) merge(q, most[q], total[q]);
    }
  }

  void find_values(int base, Range range) {
    for (int i = range.begin; i < range.end;) {
      const int offset = (base + i) % cache_.block_size;
      const T* value = block_at(base + i).value(offset);
      for (const int end = std::min(range.end, i + cache_.block_size - offset); i < end;
           ++i, value += width_) {
        values_[i] = value;
      }
    }
  }

  // A lane outside the range may hold anything; its score is never used.
  void score(int base, Range range) {
    for (int i = range.begin / kLanes * kLanes; i < range.end; i += kLanes) {
      const T* panel = KvHead<T>::in_panels(cache_) ? block_at(base + i).keys((base + i) % cache_.block_size)
                                                    : gather_keys(base, i, range);
      // Meanwhile, fetch these positions' values.
      const auto* values = reinterpret_cast<const std::byte*>(values_[std::max(i, range.begin)]);
      multiply_rows<V>(count_, 1,
                       Tile<float, T>{queries_, width_, panel, dim_, scores_[0] + i, kSegment, values,
                                      kPairGroup * sizeof(T)});
    }
  }

  const T* gather_keys(int base, int first, Range range) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const int position = base + std::clamp(first + lane, range.begin, range.end - 1);
      const T* key = block_at(position).keys(position % cache_.block_size);
      for (int d = 0; d < dim_; ++d) gathered_[panel_index<T>(lane, d)] = key[d];
    }
    return gathered_;
  }

  // Positions that all of the group see are taken together; those before and after, query by query.
  void weigh_group(Range group, const Range* ranges) {
    const Range shared{ranges[group.end - 1].begin, ranges[group.begin].end};
    if (shared.empty()) {
      for (int q = group.begin; q < group.end; ++q) weigh<1>(q, 1, ranges[q]);
      return;
    }
    for (int q = group.begin; q < group.end; ++q) weigh<1>(q, 1, {ranges[q].begin, shared.begin});
    weigh<kWeighRows>(group.begin, group.size(), shared);
    for (int q = group.begin; q < group.end; ++q) weigh<1>(q, 1, {shared.end, ranges[q].end});
  }

  // partial += weights x values, for `count` queries from `first` on.
  template <int kRows>
  [[gnu::noinline]] void weigh(int first, int count, Range range) {
    if constexpr (kRows > 1) {
      if (count < kRows) return weigh<kRows - 1>(first, count, range);
    }
    if (range.empty()) return;
    const int64_t width = width_;
    for (int d = 0; d < width; d += kPairGroup) {
      float* const partial = partial_ + first * width + d;
      V low[kRows][1], high[kRows][1];
      BATON_UNROLL
      for (int r = 0; r < kRows; ++r) {
        low[r][0] = V::load(partial + r * width);
        high[r][0] = V::load(partial + r * width + kLanes);
      }
      for (int64_t i = range.begin; i < range.end; ++i) {
        const float* weights = scores_[first] + i;
        add_input<V, 0>(weights, kSegment, values_[i] + d, 0, low);
        // Hides that these are the same weights. The compiler would keep them all, and spill sums.
        asm("" : "+r"(weights));
        add_input<V, 1>(weights, kSegment, values_[i] + d, 0, high);
      }
      BATON_UNROLL
      for (int r = 0; r < kRows; ++r) {
        low[r][0].store(partial + r * width);
        high[r][0].store(partial + r * width + kLanes);
      }
    }
  }

  void merge(int q, float most, float total) {
    const float overall = std::max(most_[q], most), tops[2] = {most_[q], most};
    float factors[kLanes];
    exponentials<V>(tops, overall, op_.scale, factors);
    for (int64_t d = q * width_; d < (q + 1) * width_; d += kLanes) {
      V::fma(V::load(partial_ + d), V::all(factors[1]), V::load(merged_ + d) * V::all(factors[0]))
          .store(merged_ + d);
    }
    total_[q] = total_[q] * factors[0] + total * factors[1];
    most_[q] = overall;
  }

  const Attention& op_;
  const KvLayer& cache_;
  const AttentionTile& tile_;
  const int32_t* table_;
  const int count_, dim_;
  const int64_t width_;  // of a row of queries_, partial_ and merged_

  Range seen_[kTileRows];
  float most_[kTileRows], total_[kTileRows];
  alignas(64) float queries_[kTileRows * kMaxHeadDim];
  alignas(64) float partial_[kTileRows * kMaxHeadDim];  // this segment's weighted values
  alignas(64) float merged_[kTileRows * kMaxHeadDim];   // those of the segments so far
  alignas(64) float scores_[kTileRows][kSegment];
  alignas(64) T gathered_[kLanes * kMaxHeadDim];
  const T* values_[kSegment];
};

template <class V>
void attend(const Attention& op, const AttentionTile& tile) {
  switch (op.cache.dtype) {
    case DType::kBFloat16: return TileAttention<V, BFloat16>(op, tile).run();
    case DType::kFloat16: return TileAttention<V, Float16>(op, tile).run();
    default: return TileAttention<V, float>(op, tile).run();
  }
}

}  // namespace baton::cpu

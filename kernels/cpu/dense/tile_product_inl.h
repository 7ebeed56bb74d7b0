// One piece of a product with bfloat16 weights, in tile registers. An output's sum takes one instruction for
// each step, in order, however many rows there are.
//
// A *block* is 32 rows by two panels: tiles 0 to 3 hold its sums, 4 and 5 its x, and 6 and 7 its weights. The
// first block of two panels restores their weights as it goes, and the others find them in the cache. The
// vector units would be idle meanwhile, so between its instructions a block finishes the outputs of the block
// before, and prefetches its share of the weights to come.
#pragma once

#include "kernels/cpu/dense/compact_inl.h"
#include "kernels/cpu/dense/ends_inl.h"

namespace baton::cpu {

inline constexpr int kStepsAhead = 6;  // of the prefetches, where weights are used only once

template <class V, class Tiles>
class TilePiece {
 public:
  BATON_INLINE TilePiece(const TileProduct& product, Range rows, Range panels, BFloat16* scratch, float* sums)
      : op_(product.op),
        weights_(product.weights),
        steps_(product.steps),
        write_(product.write),
        x_(product.x),
        x_step_(product.x_step),
        rows_(rows),
        blocks_(ceil_div(rows.size(), kBlockRows)),
        rows_each_step_(ceil_div(kBlockRows, steps_.size())),
        lookahead_(weights_, panels.begin, 2, steps_, blocks_ == 1 ? kStepsAhead : steps_.size()),
        scratch_(scratch),
        sums_(sums) {}

  BATON_INLINE void run(Range panels) {
    for (int first = panels.begin; first < panels.end; first += 2) {
      const Range pair{first, std::min(panels.end, first + 2)};
      multiply_block<true>(rows_.begin, pair);
      for (int row = rows_.begin + kBlockRows; row < rows_.end; row += kBlockRows)
        multiply_block<false>(row, pair);
    }
    finish_rows(kBlockRows);
  }

 private:
  static constexpr int kBlockRows = 2 * kTileHeight;

  /// Where a step of the two panels is restored to. A single block needs only the latest few.
  BATON_INLINE BFloat16* held(int step) const {
    return scratch_ + int64_t{blocks_ == 1 ? step & 3 : step} * 2 * kStepWeights;
  }

  template <bool kRestore>
  BATON_INLINE void multiply_block(int row, Range pair) {
    const int steps = steps_.size();
    const bool tall = row + kTileHeight < rows_.end;
    const BFloat16* x = x_ + int64_t{row / kTileHeight} * steps * x_step_;
    const int64_t lower = steps * x_step_;
    const float* out =
        op_.out.template row<float>(row) + pair.begin / (op_.weights.gated ? 2 : 1) * int64_t{kLanes};
    const int rows = std::min(kBlockRows, rows_.end - row);
    PanelReader<V> left, right;
    if constexpr (kRestore) {
      left = {weights_, pair.begin, steps_.begin};
      right = {weights_, pair.end - 1, steps_.begin};
      left.read(held(0));
      right.read(held(0) + kStepWeights);
    }
    Tiles::template zero<0>();
    Tiles::template zero<1>();
    Tiles::template zero<2>();
    Tiles::template zero<3>();
    // Each tile is loaded as soon as the step before has done with it.
    for (int step = 0; step <= steps; ++step, x += x_step_) {
      const bool dot = step > 0, load = step < steps, restore = kRestore && step + 1 < steps;
      if (dot) Tiles::template dot_bf16<0, 4, 6>();
      if (load) prefetch_weights();
      if (restore) left.read(held(step + 1));
      if (dot) Tiles::template dot_bf16<1, 4, 7>();
      finish_rows(rows_each_step_);
      if (load) Tiles::template stream<4>(x, kLine);
      if (dot && tall) Tiles::template dot_bf16<2, 5, 6>();
      if (load) prefetch_weights();
      if (restore) right.read(held(step + 1) + kStepWeights);
      if (load) Tiles::template stream<6>(held(step), kLine);
      if (dot && tall) Tiles::template dot_bf16<3, 5, 7>();
      // A store that has to wait for its line holds up all after it.
      if (step < rows && write_ != Write::kStream) {
        __builtin_prefetch(out + step * op_.out.stride, 1, 3);
        if (!op_.weights.gated) __builtin_prefetch(out + step * op_.out.stride + kLanes, 1, 3);
      }
      if (load) Tiles::template stream<7>(held(step) + kStepWeights, kLine);
      if (load && tall) Tiles::template stream<5>(x + lower, kLine);
    }
    constexpr int kStride = kSumsStride * sizeof(float), kLower = kTileHeight * kSumsStride;
    Tiles::template store<0>(sums_, kStride);
    Tiles::template store<1>(sums_ + kLanes, kStride);
    if (tall) Tiles::template store<2>(sums_ + kLower, kStride);
    if (tall) Tiles::template store<3>(sums_ + kLower + kLanes, kStride);
    unfinished_ = {row, row + rows};
    unfinished_panels_ = pair;
    unfinished_sums_ = sums_;
  }

  /// Over all blocks, two calls a step cover two panels.
  BATON_INLINE void prefetch_weights() {
    for (owed_ += kStepLines / 2; owed_ >= blocks_; owed_ -= blocks_) lookahead_.template fetch<false>(1);
  }

  BATON_INLINE void finish_rows(int most) {
    if (unfinished_.empty()) return;
    const Range rows{unfinished_.begin, std::min(unfinished_.end, unfinished_.begin + most)};
    finish<V>(op_, rows, unfinished_panels_, unfinished_sums_, write_);
    unfinished_.begin = rows.end;
    unfinished_sums_ += int64_t{rows.size()} * kSumsStride;
  }

  const Matmul& op_;
  const Panels weights_;
  const Range steps_;
  const Write write_;
  const BFloat16* const x_;
  const int64_t x_step_;
  const Range rows_;
  const int blocks_, rows_each_step_;
  PanelLookahead<V> lookahead_;
  BFloat16* const scratch_;
  float* const sums_;
  int owed_ = 0;
  Range unfinished_, unfinished_panels_;
  const float* unfinished_sums_ = nullptr;
};

/// One tile of rows, for which memory is the limit. A step is restored while the one before is multiplied,
/// since a tile cannot be loaded from stores that are still queued.
template <class V, class Tiles>
void stream_tiles(const TileProduct& product, Range rows, Range panels) {
  const int steps = product.steps.size();
  const int64_t x_step = product.x_step;
  const BFloat16* x = product.x + rows.begin / kTileHeight * x_step * steps;
  alignas(kLine) BFloat16 held[2][2][kStepWeights];
  alignas(kLine) float sums[kTileHeight * kSumsStride];
  PanelLookahead<V> lookahead(product.weights, panels.begin, 2, product.steps, kStepsAhead);
  for (int first = panels.begin; first < panels.end; first += 2) {
    const Range pair{first, std::min(panels.end, first + 2)};
    PanelReader<V> left(product.weights, first, product.steps.begin);
    PanelReader<V> right(product.weights, pair.end - 1, product.steps.begin);
    Tiles::template zero<0>();
    Tiles::template zero<1>();
    for (int step = 0; step <= steps; ++step) {
      if (step > 0) {
        Tiles::template load<4>(x + (step - 1) * x_step, kLine);
        Tiles::template load<6>(held[~step & 1][0], kLine);
        Tiles::template dot_bf16<0, 4, 6>();
      }
      if (step < steps) {
        lookahead.template fetch<true>(kStepLines / 2);
        left.read(held[step & 1][0]);
      }
      if (step > 0) {
        Tiles::template load<7>(held[~step & 1][1], kLine);
        Tiles::template dot_bf16<1, 4, 7>();
      }
      if (step < steps) {
        lookahead.template fetch<true>(kStepLines / 2);
        right.read(held[step & 1][1]);
      }
    }
    Tiles::template store<0>(sums, kSumsStride * sizeof(float));
    Tiles::template store<1>(sums + kLanes, kSumsStride * sizeof(float));
    finish<V>(product.op, rows, pair, sums, product.write);
  }
}

template <class V, class Tiles>
void matmul_tiles(const TileProduct& product, Range rows, Range panels, BFloat16* scratch) {
  Tiles::ready();
  if (rows.size() <= kTileHeight) {
    stream_tiles<V, Tiles>(product, rows, panels);
  } else {
    alignas(kLine) float sums[2 * kTileHeight * kSumsStride];
    TilePiece<V, Tiles>(product, rows, panels, scratch, sums).run(panels);
  }
  if constexpr (kCanStream<V>) {
    if (product.write == Write::kStream) V::end_streaming();
  }
}

}  // namespace baton::cpu

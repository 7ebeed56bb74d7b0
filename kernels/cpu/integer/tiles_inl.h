// The integer product in tile registers: 32 rows by a pair of panels at a time. The vector units unpack
// weights and finish the rows before while the tiles work.
#pragma once

#include "kernels/cpu/integer/pair_inl.h"

namespace baton::cpu::integer {

template <class T, class V, class B, WeightFormat kFormat>
class TileProduct {
 public:
  TileProduct(const Matmul& op, const Inputs& x, Range rows, int pair, std::byte* scratch)
      : finisher_(op, x, pair),
        rows_(rows),
        panels_(op.weights.data + panel_offset(op.weights, 2 * pair)),
        apart_(panel_bytes(op.weights)),
        scratch_(scratch),
        slot_mask_(rows.size() <= kRows ? 3 : -1),
        finished_(rows.begin),
        prefetcher_(op.weights, panels_, ceil_div(rows.size(), kRows)) {}

  void run() {
    T::ready();
    for (int row = rows_.begin; row < rows_.end; row += kRows) {
      if (rows_.end - row > Inputs::kBandRows) {
        multiply<true>(row);
      } else {
        multiply<false>(row);
      }
    }
    finish_until(rows_.end);
  }

 private:
  static constexpr int kRows = 2 * Inputs::kBandRows;
  static constexpr bool kPacked = kFormat != WeightFormat::kInt8;
  // A tile cannot be loaded from stores that are still on their way.
  static constexpr int kUnpackedAhead = 2;

  const std::byte* stored(int step, int panel) const {
    return panels_ + panel * apart_ + kLineBytes + step * step_bytes(kFormat);
  }
  // Weights that are used once go through a ring, which stays in the first-level cache.
  std::byte* unpacked(int step, int panel) const {
    return scratch_ + (2 * (step & slot_mask_) + panel) * kTileBytes;
  }
  const std::byte* tile(int step, int panel) const {
    return kPacked ? unpacked(step, panel) : stored(step, panel);
  }

  BATON_INLINE void unpack(int step) {
    if (step >= finisher_.x.steps) return;
    for (int panel = 0; panel < 2; ++panel)
      unpack_step<B, kFormat, false>(stored(step, panel), unpacked(step, panel));
  }

  BATON_INLINE void finish_until(int end) {
    for (; finished_ < end; ++finished_) finisher_.write(finished_, sums_[finished_ % kRows], 0);
  }

  template <bool kTwoBands>
  void multiply(int row) {
    const Inputs x = finisher_.x;
    const bool unpacking = kPacked && row == rows_.begin;
    const int rows_a_step = ceil_div(kRows, std::max(1, x.steps));
    for (int step = 0; unpacking && step < kUnpackedAhead; ++step) unpack(step);
    T::template zero<0>();
    T::template zero<1>();
    T::template zero<2>();
    T::template zero<3>();
    const int8_t *upper = x.row(row), *lower = x.row(row + Inputs::kBandRows);
    for (int step = 0; step < x.steps; ++step, upper += x.step_stride(), lower += x.step_stride()) {
      T::template load<6>(tile(step, 0), kLineBytes);
      if constexpr (kTwoBands) {
        T::template stream<4>(upper, kLineBytes);
      } else {
        T::template load<4>(upper, kLineBytes);
      }
      T::template dot_int8<0, 4, 6>();
      T::template load<7>(tile(step, 1), kLineBytes);
      T::template dot_int8<1, 4, 7>();
      if constexpr (kTwoBands) {
        T::template stream<5>(lower, kLineBytes);
        T::template dot_int8<2, 5, 6>();
        T::template dot_int8<3, 5, 7>();
      }
      prefetcher_.step();
      if (unpacking) unpack(step + kUnpackedAhead);
      finish_until(std::min(row, finished_ + rows_a_step));
    }
    finish_until(row);
    T::template store<0>(&sums_[0][0], sizeof sums_[0]);
    T::template store<1>(&sums_[0][kPanelOutputs], sizeof sums_[0]);
    if constexpr (kTwoBands) {
      T::template store<2>(&sums_[Inputs::kBandRows][0], sizeof sums_[0]);
      T::template store<3>(&sums_[Inputs::kBandRows][kPanelOutputs], sizeof sums_[0]);
    }
  }

  alignas(64) int32_t sums_[kRows][kPairSums];
  Finisher<V, B> finisher_;
  Range rows_;
  const std::byte* panels_;
  int64_t apart_;
  std::byte* scratch_;
  int slot_mask_;
  int finished_;  // the rows before this one have been written
  Prefetcher<B> prefetcher_;
};

}  // namespace baton::cpu::integer

// The integer product in tile registers: 32 rows by a pair of panels at a time, with the sums in tiles 0 to
// 3, x in 4 and 5, and the weights in 6 and 7. While the tiles work, the vector units unpack weights and
// finish the rows before.
#pragma once

#include "kernels/cpu/integer/pair_inl.h"

namespace baton::cpu::integer {

template <class T, class V, class B, WeightFormat kFormat>
class TileProduct {
 public:
  BATON_INLINE explicit TileProduct(const Piece& piece)
      : finisher_(piece.op, piece.x, piece.pair),
        piece_(piece),
        stream_(piece.stream),
        rows_(piece.rows),
        steps_(first_step(piece.op.weights, piece.pair)),
        scratch_(piece.scratch),
        fetched_(ceil_div<int64_t>(step_bytes(kFormat), ceil_div(rows_.size(), kRows))),
        slot_mask_(rows_.size() <= kRows ? 3 : -1),
        finished_(rows_.begin) {}

  BATON_INLINE void run(int32_t* sums) {
    sums_ = sums;
    T::ready();
    if (rows_.size() <= Inputs::kBandRows) {
      finisher_.prefetch(rows_);
      multiply<kPacked, false>(rows_.begin);
    } else {
      multiply<kPacked, true>(rows_.begin);
      for (int row = rows_.begin + kRows; row < rows_.end; row += kRows) multiply<false, true>(row);
    }
    finish_until(rows_.end);
    piece_.stream = stream_;
  }

  static constexpr int kRows = 2 * Inputs::kBandRows;

 private:
  static constexpr bool kPacked = kFormat != WeightFormat::kInt8;
  // A tile cannot be loaded from stores that are still on their way.
  static constexpr int kUnpackedAhead = 2;

  BATON_INLINE const std::byte* stored(int step, int panel) const {
    return steps_ + (2 * step + panel) * step_bytes(kFormat);
  }
  // Weights that are used once go through a ring, which stays in the first-level cache.
  BATON_INLINE std::byte* unpacked(int step, int panel) const {
    return scratch_ + (2 * (step & slot_mask_) + panel) * kTileBytes;
  }

  BATON_INLINE void unpack(int step, int panel) {
    if (step < finisher_.x.steps) unpack_step<B, kFormat, 0>(stored(step, panel), unpacked(step, panel));
  }

  BATON_INLINE const std::byte* tile(int step, int panel) const {
    return kPacked ? unpacked(step, panel) : stored(step, panel);
  }

  BATON_INLINE void finish_until(int end) {
    for (; finished_ < end; ++finished_)
      finisher_.write(finished_, sums_ + int64_t{finished_ & (kRows - 1)} * kPairSums, 0);
  }

  template <bool kUnpack, bool kTwoBands>
  BATON_INLINE void multiply(int row) {
    const int steps = finisher_.x.steps, rows_a_turn = ceil_div(kRows, 2 * std::max(1, steps));
    const int64_t x_stride = finisher_.x.step_stride(), lower = steps * kTileBytes;
    for (int i = 0; kUnpack && i < 2 * kUnpackedAhead; ++i) unpack(i / 2, i % 2);
    T::template zero<0>();
    T::template zero<1>();
    T::template zero<2>();
    T::template zero<3>();
    const int8_t* x = finisher_.x.row(row);
    for (int step = 0; step < steps; ++step, x += x_stride) {
      T::template stream<4>(x, kLineBytes);
      T::template load<6>(tile(step, 0), kLineBytes);
      T::template dot_int8<0, 4, 6>();
      T::template load<7>(tile(step, 1), kLineBytes);
      T::template dot_int8<1, 4, 7>();
      stream_.advance(fetched_);
      if constexpr (kUnpack) unpack(step + kUnpackedAhead, 0);
      if constexpr (kTwoBands) {
        finish_until(std::min(row, finished_ + rows_a_turn));
        T::template stream<5>(x + lower, kLineBytes);
        T::template dot_int8<2, 5, 6>();
        T::template dot_int8<3, 5, 7>();
        finish_until(std::min(row, finished_ + rows_a_turn));
        finisher_.prefetch({row + 2 * step * rows_a_turn,
                            std::min({rows_.end, row + kRows, row + 2 * (step + 1) * rows_a_turn})});
      }
      stream_.advance(fetched_);
      if constexpr (kUnpack) unpack(step + kUnpackedAhead, 1);
    }
    finish_until(row);
    constexpr int64_t kStride = kPairSums * sizeof(int32_t), kLower = int64_t{Inputs::kBandRows} * kPairSums;
    T::template store<0>(sums_, kStride);
    T::template store<1>(sums_ + kPanelOutputs, kStride);
    if constexpr (kTwoBands) {
      T::template store<2>(sums_ + kLower, kStride);
      T::template store<3>(sums_ + kLower + kPanelOutputs, kStride);
    }
  }

  const Finisher<V, B> finisher_;
  const Piece& piece_;
  WeightStream stream_;
  const Range rows_;
  const std::byte* const steps_;
  std::byte* const scratch_;
  const int64_t fetched_;  // with each half of a step
  const int slot_mask_;
  int32_t* sums_ = nullptr;
  int finished_;  // the rows before this one have been written
};

template <class T, class V, class B, WeightFormat kFormat>
void matmul_in_tiles(const Piece& piece) {
  using Product = TileProduct<T, V, B, kFormat>;
  alignas(64) int32_t sums[Product::kRows * kPairSums];
  Product(piece).run(sums);
}

}  // namespace baton::cpu::integer

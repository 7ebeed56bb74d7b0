// The integer product on a path with spills (spills_inl.h).
#pragma once

#include "kernels/cpu/integer/spills_inl.h"

namespace baton::cpu::integer {

/// Stored lines [first, first + kCount) of a panel's step, by each row's. Each line is used as it is
/// unpacked.
template <class B, WeightFormat kFormat, int kRows, int kCount>
BATON_INLINE void add_lines(const int8_t* x, const std::byte* step, size_t first, int32_t* to) {
  constexpr int64_t kAhead = kFormat == WeightFormat::kInt8 ? 512 : 1024;
  typename B::Sums sums[kRows];
  BATON_UNROLL
  for (int64_t r = 0; r < kRows; ++r) sums[r] = B::Sums::load(to + r * kPairSums);
  BATON_UNROLL
  for (size_t line = 0; line < size_t{2} * kCount; ++line) {
    if (line < kCount * code_bits(kFormat) / 4)
      __builtin_prefetch(step + (2 * first + line) * kLineBytes + kAhead);
    const size_t index = first + line / 2;
    B weights = line % 2 == 0 ? levels_of<B, kFormat, B::kOffset, 0>(step, index)
                              : levels_of<B, kFormat, B::kOffset, 1>(step, index);
    BATON_UNROLL
    for (int64_t r = 0; r < kRows; ++r)
      sums[r].add_products(x + r * kLineBytes + 8 * first + 4 * line, weights);
  }
  BATON_UNROLL
  for (int64_t r = 0; r < kRows; ++r) sums[r].store(to + r * kPairSums);
}

/// The pairs take turns of about eight lines of memory.
template <class V, class B, WeightFormat kFormat, int kRows = Abreast::kMostRows>
void matmul_abreast(const Abreast& piece) {
  const Inputs x = piece.x;
  if constexpr (kRows > 1) {
    if (x.height < kRows) return matmul_abreast<V, B, kFormat, kRows - 1>(piece);
  }
  constexpr int kTurn = kFormat == WeightFormat::kInt8 ? kStepLines / 4 : kStepLines / 2;
  alignas(64) int32_t sums[Abreast::kMostPairs][kRows][kPairSums] = {};
  const std::byte* const steps = first_step(piece.op.weights, piece.first);
  const int64_t apart = piece.apart * pair_bytes(piece.op.weights), count = piece.count;
  for (int64_t tile = 0; tile < 2 * x.steps; ++tile) {
    const int8_t* levels = x.levels + tile / 2 * kRows * kLineBytes;
    for (size_t first = 0; first < kStepLines / 2; first += kTurn) {
      for (int64_t i = 0; i < count; ++i) {
        add_lines<B, kFormat, kRows, kTurn>(levels, steps + i * apart + tile * step_bytes(kFormat), first,
                                            sums[i][0] + tile % 2 * kPanelOutputs);
      }
    }
  }
  for (int i = 0; i < count; ++i) {
    const Finisher<V, B> finisher(piece.op, x, piece.first + i * piece.apart);
    for (int row = 0; row < kRows; ++row) {
      add_spills<B, kFormat>(x, row, steps + i * apart, sums[i][row]);
      finisher.write(row, sums[i][row], B::kOffset);
    }
  }
}

/// Goes through the next pair in strides, some four for each step that is multiplied.
struct Lookahead {
  const std::byte* next;
  int64_t stride;
};

/// Up to kRows rows by one panel of 8-bit levels.
template <class B, int kRows>
[[gnu::noinline]] void multiply_panel(const Inputs& x, Range rows, const std::byte* step,
                                      Lookahead& lookahead, int32_t* to) {
  if constexpr (kRows > 1) {
    if (rows.size() < kRows) return multiply_panel<B, kRows - 1>(x, rows, step, lookahead, to);
  }
  typename B::Sums sums[kRows];
  BATON_UNROLL
  for (auto& sum : sums) sum = B::Sums::zero();
  auto [next, stride] = lookahead;
  const int8_t* levels = x.row(rows.begin);
  for (int left = x.steps; left > 0; --left, levels += x.step_stride(), step += 2 * kTileBytes) {
    BATON_UNROLL
    for (int64_t line = 0; line < kStepLines; line += 2) {
      if (line % 4 == 0) __builtin_prefetch(next += stride, 0, 2);
      if (line < 2 * kRows) __builtin_prefetch(levels + 2 * x.step_stride() + line / 2 * kLineBytes);
      // Not const, or g++ 12 keeps them in memory.
      B even = B::load(step + line * kLineBytes), odd = B::load(step + (line + 1) * kLineBytes);
      BATON_UNROLL
      for (int64_t r = 0; r < kRows; ++r) sums[r].add_products(levels + r * kLineBytes + 4 * line, even, odd);
    }
  }
  lookahead.next = next;
  BATON_UNROLL
  for (int64_t r = 0; r < kRows; ++r) sums[r].store(to + r * kPairSums);
}

/// For more rows than go abreast. The weights are unpacked once.
template <class V, class B, WeightFormat kFormat>
void matmul_with_spills(const Piece& piece) {
  const Inputs x = piece.x;
  const std::byte* steps = first_step(piece.op.weights, piece.pair);
  Lookahead lookahead{steps + pair_bytes(piece.op.weights),
                      ceil_div<int64_t>(step_bytes(kFormat) / 4, ceil_div(piece.rows.size(), B::kRows))};
  if constexpr (kFormat != WeightFormat::kInt8) {
    for (int i = 0; i < 2 * x.steps; ++i)
      unpack_step<B, kFormat, B::kOffset>(steps + i * step_bytes(kFormat), piece.scratch + i * kTileBytes);
    steps = piece.scratch;
  }
  const Finisher<V, B> finisher(piece.op, x, piece.pair);
  alignas(64) int32_t sums[B::kRows][kPairSums];
  for (int first = piece.rows.begin; first < piece.rows.end; first += B::kRows) {
    const Range rows{first, std::min(piece.rows.end, first + B::kRows)};
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int i = 0; i < 2 * x.steps; i += kLineBytes / sizeof(Spill))  // few rows have more
        __builtin_prefetch(x.spills_of(row) + i);
    }
    for (int64_t p = 0; p < 2; ++p)
      multiply_panel<B, B::kRows>(x, rows, steps + p * kTileBytes, lookahead, sums[0] + p * kPanelOutputs);
    for (int i = 0; i < rows.size(); ++i) add_spills<B, WeightFormat::kInt8>(x, first + i, steps, sums[i]);
    for (int i = 0; i < rows.size(); ++i) finisher.write(first + i, sums[i], B::kOffset);
  }
}

}  // namespace baton::cpu::integer

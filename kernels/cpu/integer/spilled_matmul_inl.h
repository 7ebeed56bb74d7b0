// The integer product on a path with spills (spills_inl.h).
#pragma once

#include "kernels/cpu/integer/spills_inl.h"

namespace baton::cpu::integer {

/// One step of a panel of each of kPairs pairs, or of `count` if they are fewer, by each row's. They take
/// turns of about a line of memory, or of all that share a line of signs.
template <class B, WeightFormat kFormat, int kRows, int kPairs>
BATON_INLINE void add_step(const int8_t* x, const std::byte* step, int64_t apart, int64_t count,
                           int32_t (*to)[kRows][kPairSums], int64_t panel) {
  if constexpr (kPairs > 1) {
    if (count < kPairs) return add_step<B, kFormat, kRows, kPairs - 1>(x, step, apart, count, to, panel);
  }
  constexpr size_t kBits = code_bits(kFormat), kTurn = kBits == 5 ? 8 : 8 / kBits;
  constexpr int64_t kAhead = kBits == 8 ? 512 : 2048;
  asm("" : "+r"(x), "+r"(step));  // or the compiler keeps a pointer for every use
  typename B::Sums sums[kPairs * kRows];
  BATON_UNROLL
  for (int i = 0; i < kPairs * kRows; ++i)
    sums[i] = B::Sums::load(&to[i / kRows][i % kRows][panel * kPanelOutputs]);
  BATON_UNROLL
  for (size_t first = 0; first < kStepLines; first += kTurn) {
    BATON_UNROLL
    for (int p = 0; p < kPairs; ++p) {
      const std::byte* own = step + p * apart;
      BATON_UNROLL
      for (size_t i = 0; i < kTurn; ++i) {
        const size_t line = first + i, stored = line * kBits / 8;
        if (stored != (line + 1) * kBits / 8) __builtin_prefetch(own + stored * kLineBytes + kAhead);
        B weights = line % 2 == 0 ? levels_of<B, kFormat, B::kOffset, 0>(own, line / 2)
                                  : levels_of<B, kFormat, B::kOffset, 1>(own, line / 2);
        BATON_UNROLL
        for (int64_t r = 0; r < kRows; ++r)
          sums[int64_t{p} * kRows + r].add_products(x + r * kLineBytes + 4 * line, weights);
      }
    }
  }
  BATON_UNROLL
  for (int i = 0; i < kPairs * kRows; ++i) sums[i].store(&to[i / kRows][i % kRows][panel * kPanelOutputs]);
}

template <class V, class B, WeightFormat kFormat, int kRows = Abreast::kMostRows>
void matmul_abreast(const Abreast& piece) {
  const Inputs x = piece.x;
  if constexpr (kRows > 1) {
    if (x.height < kRows) return matmul_abreast<V, B, kFormat, kRows - 1>(piece);
  }
  constexpr int kPairs = std::min(B::kSums / kRows, Abreast::most_pairs(kFormat));  // in registers at once
  alignas(64) int32_t sums[Abreast::most_pairs(kFormat)][kRows][kPairSums] = {};
  const std::byte* const steps = first_step(piece.op.weights, piece.first);
  const int64_t apart = piece.apart * pair_bytes(piece.op.weights), count = piece.count;
  for (int64_t tile = 0; tile < int64_t{2} * x.steps; ++tile) {
    for (int64_t i = 0; i < count; i += kPairs) {
      add_step<B, kFormat, kRows, kPairs>(x.levels + tile / 2 * kRows * kLineBytes,
                                          steps + i * apart + tile * step_bytes(kFormat), apart, count - i,
                                          sums + i, tile % 2);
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
      if (line / 2 < kRows) __builtin_prefetch(levels + 2 * x.step_stride() + line / 2 * kLineBytes);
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

// The integer product in vector registers.
#pragma once

#include "kernels/cpu/integer/pair_inl.h"

namespace baton::cpu::integer {

/// One pass over the steps of a pair, or of one of its panels.
struct Pass {
  const Piece& piece;
  int row;
  const std::byte* steps;
  int64_t fetched;  // with each half of a step
  int32_t* sums;
};

/// kRows rows by kPanels panels.
template <class B, WeightFormat kFormat, int kRows, int kPanels>
[[gnu::noinline]] void multiply_lines(const Pass& pass) {
  constexpr int64_t kApart = step_bytes(kFormat);
  typename B::Sums sums[kRows][kPanels];
  BATON_UNROLL
  for (auto& row_sums : sums) {
    BATON_UNROLL
    for (auto& sum : row_sums) sum = B::Sums::zero();
  }
  WeightStream stream = pass.piece.stream;
  const int8_t* x = pass.piece.x.row(pass.row);
  const int64_t x_stride = pass.piece.x.step_stride(), fetched = pass.fetched;
  const std::byte* step = pass.steps;
  for (int left = pass.piece.x.steps; left > 0; --left, x += x_stride, step += 2 * kApart) {
    for (size_t first = 0; first < kStepLines / 2; first += kStepLines / 4) {
      stream.advance(fetched);
      BATON_UNROLL
      for (size_t line = 0; line < kStepLines / 2; ++line) {
        B weights[kPanels];
        BATON_UNROLL
        for (int p = 0; p < kPanels; ++p) {
          weights[p] = line % 2 == 0
                           ? levels_of<B, kFormat, B::kOffset, 0>(step + p * kApart, first + line / 2)
                           : levels_of<B, kFormat, B::kOffset, 1>(step + p * kApart, first + line / 2);
        }
        BATON_UNROLL
        for (int64_t r = 0; r < kRows; ++r) {
          const B four = B::broadcast(x + r * kLineBytes + 8 * first + 4 * line);
          BATON_UNROLL
          for (int p = 0; p < kPanels; ++p) sums[r][p].add_products(four, weights[p]);
        }
      }
    }
  }
  pass.piece.stream = stream;
  BATON_UNROLL
  for (int64_t r = 0; r < kRows; ++r) {
    BATON_UNROLL
    for (int64_t p = 0; p < kPanels; ++p) sums[r][p].store(pass.sums + r * kPairSums + p * kPanelOutputs);
  }
}

/// Takes the fewest rows at once, out of 1, 2, 4 and so on up to kRows, that cover `rows`.
template <class B, WeightFormat kFormat, int kRows>
BATON_INLINE void multiply_pair(int rows, Pass pass) {
  if constexpr (kRows > 1) {
    if (rows <= kRows / 2) return multiply_pair<B, kFormat, kRows / 2>(rows, pass);
  }
  constexpr int kPasses = 2 * kRows <= B::kSums ? 1 : 2;
  pass.fetched /= kPasses;
  for (int p = 0; p < kPasses; ++p, pass.steps += step_bytes(kFormat), pass.sums += kPanelOutputs)
    multiply_lines<B, kFormat, kRows, 2 / kPasses>(pass);
}

/// Up to kRows rows unpack the weights as they go.
template <class V, class B, WeightFormat kFormat, int kRows>
void matmul_few_rows(const Piece& piece) {
  alignas(64) int32_t sums[kRows][kPairSums];
  multiply_pair<B, kFormat, kRows>(
      piece.rows.size(),
      {piece, piece.rows.begin, first_step(piece.op.weights, piece.pair), step_bytes(kFormat), sums[0]});
  const Finisher<V, B> finisher(piece.op, piece.x, piece.pair);
  for (int i = 0; i < piece.rows.size(); ++i) finisher.write(piece.rows.begin + i, sums[i], B::kOffset);
}

/// For more, the weights are unpacked once.
template <class V, class B, WeightFormat kFormat>
void matmul_in_vectors(const Piece& piece) {
  const Range rows = piece.rows;
  if (rows.size() <= B::kRows) return matmul_few_rows<V, B, kFormat, B::kRows>(piece);
  const int64_t fetched = ceil_div<int64_t>(step_bytes(kFormat), ceil_div(rows.size(), B::kRows));
  const std::byte* steps = first_step(piece.op.weights, piece.pair);
  if (kFormat != WeightFormat::kInt8) {
    for (int i = 0; i < 2 * piece.x.steps; ++i)
      unpack_step<B, kFormat, B::kOffset>(steps + i * step_bytes(kFormat), piece.scratch + i * kTileBytes);
    steps = piece.scratch;
  }
  const Finisher<V, B> finisher(piece.op, piece.x, piece.pair);
  alignas(64) int32_t sums[B::kRows][kPairSums];
  for (int first = rows.begin; first < rows.end; first += B::kRows) {
    const int count = std::min(B::kRows, rows.end - first);
    multiply_pair<B, WeightFormat::kInt8, B::kRows>(count, {piece, first, steps, fetched, sums[0]});
    for (int i = 0; i < count; ++i) finisher.write(first + i, sums[i], B::kOffset);
  }
}

}  // namespace baton::cpu::integer

// The integer product in vector registers.
#pragma once

#include "kernels/cpu/integer/pair_inl.h"

namespace baton::cpu::integer {

/// kRows rows by kPanels panels, `apart` bytes from each other. Weights that are `kReady` have their offset.
template <class B, WeightFormat kFormat, bool kReady, int kRows, int kPanels>
[[gnu::noinline]] void multiply_lines(const Inputs& inputs, int row, const std::byte* step, int64_t apart,
                                      Prefetcher<B>& prefetcher, int32_t* out) {
  typename B::Sums sums[kRows][kPanels];
  BATON_UNROLL
  for (auto& row_sums : sums) {
    BATON_UNROLL
    for (auto& sum : row_sums) sum = B::Sums::zero();
  }
  Prefetcher<B> ahead = prefetcher;
  const int8_t* x = inputs.row(row);
  const int64_t x_stride = inputs.step_stride();
  for (int left = inputs.steps; left > 0; --left, x += x_stride, step += step_bytes(kFormat)) {
    ahead.step();
    for (int64_t i = 0; i < kStepLines / 2; ++i) {
      BATON_UNROLL
      for (int64_t half = 0; half < 2; ++half) {
        B weights[kPanels];
        BATON_UNROLL
        for (int p = 0; p < kPanels; ++p) {
          weights[p] = half == 0 ? levels_of<B, kFormat, 0>(step + p * apart, i)
                                 : levels_of<B, kFormat, 1>(step + p * apart, i);
          if constexpr (!kReady) weights[p] = weights[p].offset();
        }
        BATON_UNROLL
        for (int64_t r = 0; r < kRows; ++r) {
          const B four = B::broadcast(x + r * kLineBytes + 8 * i + 4 * half);
          BATON_UNROLL
          for (int p = 0; p < kPanels; ++p) sums[r][p].add_products(four, weights[p]);
        }
      }
    }
  }
  prefetcher = ahead;
  BATON_UNROLL
  for (int64_t r = 0; r < kRows; ++r) {
    BATON_UNROLL
    for (int64_t p = 0; p < kPanels; ++p) sums[r][p].store(out + r * kPairSums + p * kPanelOutputs);
  }
}

template <class B>
constexpr int passes_over_pair(int rows) {
  return 2 * rows <= B::kSums ? 1 : 2;
}

/// Takes the fewest rows at once, out of 1, 2, 4 and so on up to kRows, that cover `rows`.
template <class B, WeightFormat kFormat, bool kReady, int kRows>
BATON_INLINE void multiply_pair(const Inputs& x, Range rows, const std::byte* steps, int64_t apart,
                                Prefetcher<B>& prefetcher, int32_t* sums) {
  if constexpr (kRows > 1) {
    if (rows.size() <= kRows / 2)
      return multiply_pair<B, kFormat, kReady, kRows / 2>(x, rows, steps, apart, prefetcher, sums);
  }
  constexpr int kPasses = passes_over_pair<B>(kRows);
  for (int64_t p = 0; p < kPasses; ++p) {
    multiply_lines<B, kFormat, kReady, kRows, 2 / kPasses>(x, rows.begin, steps + p * apart, apart,
                                                           prefetcher, sums + p * kPanelOutputs);
  }
}

/// A few rows unpack the weights as they go. For more, they are unpacked once, into `scratch`.
template <class V, class B, WeightFormat kFormat>
void matmul_in_vectors(const Matmul& op, const Inputs& x, Range rows, int pair, std::byte* scratch) {
  const std::byte* panels = op.weights.data + panel_offset(op.weights, 2 * pair);
  const int64_t apart = panel_bytes(op.weights), unpacked_apart = x.steps * kTileBytes;
  const int tiles = ceil_div(rows.size(), B::kRows);
  Prefetcher<B> prefetcher(op.weights, panels, tiles * passes_over_pair<B>(std::min(rows.size(), B::kRows)));
  const Finisher<V, B> finisher(op, x, pair);
  for (int p = 0; p < 2 && tiles > 1; ++p) {
    for (int step = 0; step < x.steps; ++step) {
      unpack_step<B, kFormat, true>(panels + p * apart + kLineBytes + step * step_bytes(kFormat),
                                    scratch + p * unpacked_apart + step * kTileBytes);
    }
  }
  alignas(64) int32_t sums[B::kRows][kPairSums];
  for (int first = rows.begin; first < rows.end; first += B::kRows) {
    const Range taken{first, std::min(rows.end, first + B::kRows)};
    if (tiles == 1) {
      multiply_pair<B, kFormat, false, B::kRows>(x, taken, panels + kLineBytes, apart, prefetcher, sums[0]);
    } else {
      multiply_pair<B, WeightFormat::kInt8, true, B::kRows>(x, taken, scratch, unpacked_apart, prefetcher,
                                                            sums[0]);
    }
    for (int row = taken.begin; row < taken.end; ++row) finisher.write(row, sums[row - first], B::kOffset);
  }
}

}  // namespace baton::cpu::integer

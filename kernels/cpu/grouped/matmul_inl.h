// One piece of a product with grouped weights, run by run.
#pragma once

#include "kernels/cpu/grouped/codes_inl.h"
#include "kernels/cpu/grouped/kernels.h"
#include "kernels/cpu/math_inl.h"

namespace baton::cpu::grouped {

/// One run of a pair, for the rows of a piece.
struct Run {
  alignas(kLineBytes) float minus_zeros[kPairLanes];
  const float* scales;
  const std::byte* lines;
  int columns;
  const float *x, *x_sums;
  float* totals;    // [row][kPairLanes]
  int64_t fetched;  // bytes, with each kGroupUnit columns of a tile's panel
};

template <class V, class Source, int kRows, int kPanels>
BATON_INLINE void add_tile(const Run& run, int64_t row, int64_t panel, WeightStream& stream) {
  V sums[kRows][kPanels];
  BATON_UNROLL
  for (int r = 0; r < kRows; ++r) {
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p)
      sums[r][p] = V::all(run.x_sums[row + r]) * V::load(run.minus_zeros + (panel + p) * kLanes);
  }
  const std::byte* line = run.lines + panel * Source::kBytes;
  const float* x = run.x + row * kChunk;
  for (const float* end = x + run.columns; x != end;) {
    stream.advance(run.fetched * kPanels);
    for (const float* pause = x + kGroupUnit; x != pause; x += Source::kColumns, line += 2 * Source::kBytes) {
      BATON_UNROLL
      for (int c = 0; c < Source::kColumns; ++c) {
        V codes[kPanels];
        BATON_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const V input = V::all(x[r * kChunk + c]);
          BATON_UNROLL
          for (int p = 0; p < kPanels; ++p) {
            if (r == 0) codes[p] = Source::load(line + p * Source::kBytes, c);
            sums[r][p].add_product(input, codes[p]);
          }
        }
      }
    }
  }
  float* const totals = run.totals + row * kPairLanes + panel * kLanes;
  BATON_UNROLL
  for (int64_t p = 0; p < kPanels; ++p) {
    const V scales = V::load(run.scales + (panel + p) * kLanes);
    BATON_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      float* total = totals + r * kPairLanes + p * kLanes;
      V::fma(sums[r][p], scales, V::load(total)).store(total);
    }
  }
}

template <class V, class Source, int kRows>
[[gnu::noinline]] void add_rows(const Run& run, int row, WeightStream& shared) {
  constexpr int kPanels = V::kRegisters >= 32 || kRows <= 2 ? 2 : 1;
  WeightStream stream = shared;  // stays in registers
  for (int panel = 0; panel < 2; panel += kPanels)
    add_tile<V, Source, kRows, kPanels>(run, row, panel, stream);
  shared = stream;
}

/// From kLeast to kRows rows.
template <class V, class Source, int kLeast, int kRows>
BATON_INLINE void add_some_rows(const Run& run, int row, int count, WeightStream& stream) {
  if constexpr (kRows > kLeast) {
    if (count < kRows) return add_some_rows<V, Source, kLeast, kRows - 1>(run, row, count, stream);
  }
  add_rows<V, Source, kRows>(run, row, stream);
}

/// A few rows unpack the codes as they go. For more that is done once, and then tiles take 3 to 6 rows.
template <class V, class Source>
BATON_INLINE void add_run(Run& run, int rows, WeightStream& stream) {
  constexpr int kFewRows = 4;
  if (rows <= kFewRows) return add_some_rows<V, Source, 1, kFewRows>(run, 0, rows, stream);
  alignas(kLineBytes) float unpacked[kChunk * kPairLanes];
  Unpacked<V>::template unpack<Source>(run.lines, run.columns, unpacked);
  run.lines = reinterpret_cast<const std::byte*>(unpacked);
  for (int row = 0; row < rows;) {
    const int left = rows - row, count = left <= kTileRows ? left : left <= kTileRows + 2 ? 4 : kTileRows;
    add_some_rows<V, Unpacked<V>, 3, kTileRows>(run, row, count, stream);
    row += count;
  }
  run.lines = nullptr;
}

/// Adds the biases, applies the gate, and writes the outputs.
template <class V>
void finish(const Piece& piece, const float* totals) {
  const Matmul& op = piece.op;
  const bool gated = op.weights.gated;
  const int column = piece.pair * (gated ? kLanes : kPairLanes), count = op.weights.outputs - column;
  V biases[2];
  for (int half = 0; half < 2; ++half) {
    const Tensor& bias = gated && half == 0 ? op.gate_bias : op.bias;
    const int first = gated ? 0 : half * kLanes;
    biases[half] =
        bias && first < count ? load_some<V>(bias.row<float>(0) + column + first, count - first) : V::all(0);
  }
  for (int row = piece.rows.begin; row < piece.rows.end; ++row, totals += kPairLanes) {
    const V first = V::load(totals) + biases[0], second = V::load(totals + kLanes) + biases[1];
    float* out = op.out.row<float>(row) + column;
    store_some(gated ? silu(first) * second : first, out, count);
    if (!gated && count > kLanes) store_some(second, out + kLanes, count - kLanes);
  }
}

template <class V, WeightFormat kFormat>
void matmul_in(const Piece& piece) {
  const Grouping& grouping = piece.op.weights.grouping;
  const Layout layout(piece.op.weights);
  const std::byte* pair = piece.op.weights.data + layout.offset_of(piece.pair);
  const int rows = piece.rows.size(), length = run_columns(grouping);
  alignas(kLineBytes) float totals[kMaxPieceRows * kPairLanes];
  std::fill_n(totals, rows * kPairLanes, 0.0F);

  const int64_t turns = int64_t{2} * ceil_div(rows, kTileRows) * (grouping.columns / kGroupUnit);
  Run run{.totals = totals, .fetched = layout.pair_bytes / turns};
  piece.stream.advance(layout.pair_bytes % turns);
  for (int first = 0, index = 0; first < grouping.columns; first += length, ++index) {
    const int64_t group = first / grouping.size;
    run.scales = reinterpret_cast<const float*>(pair) + group * kPairLanes;
    if constexpr (kFormat != WeightFormat::kGroupFp8) {
      const auto* zeros = reinterpret_cast<const int8_t*>(pair + layout.zeros) + group * kPairLanes;
      (V::all(-128) - V::template load_half<0>(zeros)).store(run.minus_zeros);
      (V::all(-128) - V::template load_half<1>(zeros)).store(run.minus_zeros + kLanes);
    }
    run.lines = pair + layout.lines + first / line_columns(kFormat) * int64_t{2} * kLineBytes;
    run.columns = std::min(length, grouping.columns - first);
    run.x = piece.x.at(piece.rows.begin, first);
    run.x_sums = piece.x.sum_at(piece.rows.begin, index);
    add_run<V, Codes<V, kFormat>>(run, rows, piece.stream);
  }
  finish<V>(piece, totals);
}

template <class V>
void matmul(const Piece& piece) {
  switch (piece.op.weights.format) {
    case WeightFormat::kGroupInt4: return matmul_in<V, WeightFormat::kGroupInt4>(piece);
    case WeightFormat::kGroupInt8: return matmul_in<V, WeightFormat::kGroupInt8>(piece);
    default: return matmul_in<V, WeightFormat::kGroupFp8>(piece);
  }
}

}  // namespace baton::cpu::grouped

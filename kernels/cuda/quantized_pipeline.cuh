// One block's walk along the inputs of a product with quantised weights. The codes stay packed until they are
// in registers. They are the tensor cores' first operand, so that a few rows of x waste the least.
#pragma once

#include "kernels/cuda/gemm_block.cuh"
#include "kernels/cuda/quantized_factors.cuh"
#include "kernels/cuda/quantized_levels.cuh"
#include "kernels/cuda/quantized_tiles.h"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

/// A thread's part in copying kPieces pieces of each of kRows rows to a stage. What lies past the operand's
/// last row, or past its rows' `pieces`, is left as it is.
template <int kRows, int kPieces, int kThreads>
class PieceFeed {
  static constexpr bool kSwizzled = kPieces % 8 == 0;
  static constexpr int kPitch =
      kSwizzled ? kPieces : kPieces | 1;  // an odd one spreads rows over the banks too

 public:
  static constexpr int kBytes = kRows * kPitch * 16;

  __device__ PieceFeed(const GemmOperand& operand, int first_row, int pieces)
      : from_(operand.data + first_row * operand.pitch),
        pitch_(operand.pitch),
        rows_(min(kRows, operand.rows - first_row)),
        pieces_left_(pieces) {}

  static __device__ uint32_t offset(int row, int piece) {
    if constexpr (kSwizzled) {
      return swizzled<kPieces>(row, piece);
    } else {
      return (row * kPitch + piece) * 16;
    }
  }

  __device__ void copy_next(uint32_t tile) {
#pragma unroll
    for (int first = 0; first < kRows * kPieces; first += kThreads) {
      const int row = (first + threadIdx.x) / kPieces, piece = (first + threadIdx.x) % kPieces;
      if (row < rows_ && piece < pieces_left_)
        copy_async(tile + offset(row, piece), from_ + (row * pitch_ + 16 * piece), 16);
    }
    from_ += 16 * kPieces;
    pieces_left_ -= kPieces;
  }

 private:
  const std::byte* from_;
  uint32_t pitch_;
  int rows_, pieces_left_;
};

template <WeightFormat kFormat, int kTileIndex>
class QuantizedPipeline {
  static constexpr QuantizedTile kTile = tile_for(kFormat, kTileIndex);
  static constexpr int kUnits = kTile.units;

 public:
  static constexpr int kRows = kTile.rows, kColumns = kTile.columns;
  static constexpr int kThreads = kWarp * kSlices * kTile.column_warps;

 private:
  static constexpr int kXPieces = kUnit / kPiece, kCodePieces = unit_pieces(kFormat);  // in a unit
  using XFeed = PieceFeed<kRows, kUnits * kXPieces, kThreads>;
  using CodeFeed = PieceFeed<kColumns, kUnits * kCodePieces, kThreads>;
  using Factors = FactorFeed<kFormat, kColumns, kUnits * kSlices, kThreads>;
  static constexpr int kFactorsAt = XFeed::kBytes + CodeFeed::kBytes;
  static constexpr int kStageBytes = kFactorsAt + (is_grouped(kFormat) ? round_up(Factors::kBytes, 128) : 0);
  static constexpr int kStages = (96 << 10) / kStageBytes;
  static constexpr int kWarpColumns = kColumns / kTile.column_warps;
  static constexpr int kXFragments = kRows / 8, kWeightFragments = kWarpColumns / 16;
  static_assert(kStages >= 3 && kWarpColumns % kWarp == 0);

 public:
  static constexpr int kSharedBytes = kStages * kStageBytes;

  __device__ QuantizedPipeline(const GemmOperand& x, int first_row, const GemmOperand& codes,
                               const FactorTable& factors, int first_column, int units, uint32_t shared)
      : x_(x, first_row, units * kXPieces),
        codes_(codes, first_column, units * kCodePieces),
        factors_(factors, first_column, units * kSlices),
        units_(units),
        shared_(shared) {}

  __device__ void run() {
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) fill(stage * kStageBytes);
    uint32_t reading = kSharedBytes - kStageBytes;
#pragma unroll 1
    for (int left = units_; left > 0; left -= kUnits) {
      // The one barrier shows that the next stage has arrived, and that every warp has read all of the last.
      await_copies<kStages - 2>();
      __syncthreads();
      fill(reading);
      reading = reading == kSharedBytes - kStageBytes ? 0 : reading + kStageBytes;
      if (left >= kUnits) {
#pragma unroll
        for (int unit = 0; unit < kUnits; ++unit) multiply(shared_ + reading, unit);
      } else {
#pragma unroll 1
        for (int unit = 0; unit < left; ++unit) multiply(shared_ + reading, unit);
      }
    }
  }

  /// Lays the totals of the slices' sums out as a [kRows][pitch] matrix, over the stages. The whole block
  /// calls it, and may read them afterwards.
  __device__ void add_up_sums(float* to, int pitch) const {
    __syncthreads();
    if (slice() == 0) for_each_sum(to, pitch, [](float& total, float sum) { total = sum; });
#pragma unroll 1
    for (int turn = 1; turn < kSlices; ++turn) {
      __syncthreads();
      if (slice() == turn) for_each_sum(to, pitch, [](float& total, float sum) { total += sum; });
    }
    __syncthreads();
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int slice() { return threadIdx.x / kWarp % kSlices; }
  __device__ static int warp_column() { return threadIdx.x / kWarp / kSlices * kWarpColumns; }

  __device__ void fill(uint32_t stage) {
    codes_.copy_next(shared_ + stage + XFeed::kBytes);
    x_.copy_next(shared_ + stage);
    if constexpr (is_grouped(kFormat)) factors_.copy_next(shared_ + stage + kFactorsAt);
    commit_copies();
  }

  __device__ void multiply(uint32_t stage, int unit) {
    uint32_t x[kXFragments][4];
    const uint32_t x_piece = stage + XFeed::offset(lane() % 8, unit * kXPieces + 4 * slice() + lane() / 8);
#pragma unroll
    for (int i = 0; i < kXFragments; ++i) load_matrices(x[i], x_piece + i * (XFeed::kBytes / kXFragments));
#pragma unroll
    for (int column = 0; column < kWarpColumns; column += kWarp) {
      uint32_t levels[4][4];  // for each eight columns
      float scales[4];
      load_levels(stage, unit, warp_column() + column, levels, scales);
      const auto add = [&](float(&sums)[4], int half, int i, int j) {
        const uint32_t *upper = levels[2 * half] + j, *lower = levels[2 * half + 1] + j;
        multiply_add<__half>(sums, {upper[0], lower[0], upper[1], lower[1]}, x[i][j], x[i][j + 1]);
      };
#pragma unroll
      for (int j = 0; j < (is_grouped(kFormat) ? 2 : 4); j += 2) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
#pragma unroll
          for (int i = 0; i < kXFragments; ++i) {
            float(&sums)[4] = sums_[column / 16 + half][i];
            if constexpr (is_grouped(kFormat)) {
              float unscaled[4] = {};
              add(unscaled, half, i, 0);
              add(unscaled, half, i, 2);
#pragma unroll
              for (int k = 0; k < 4; ++k) sums[k] = fmaf(unscaled[k], scales[2 * half + k / 2], sums[k]);
            } else {
              add(sums, half, i, j);
            }
          }
        }
      }
    }
  }

  /// Of the warp's slice, for 32 columns. Only a grouped format has scales.
  __device__ void load_levels(uint32_t stage, int unit, int column, uint32_t (&levels)[4][4],
                              float (&scales)[4]) const {
    const auto address = [&](int piece) {
      return stage + XFeed::kBytes + CodeFeed::offset(column + lane(), unit * kCodePieces + piece);
    };
    uint32_t first[4], second[4] = {};
    load_matrices(first, address(first_piece(kFormat, slice())));
    if (kCodePieces > kSlices) load_matrices(second, address(second_piece(kFormat, slice())));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (is_grouped(kFormat)) {
        const Factor factor =
            Factors::read(stage + kFactorsAt, unit * kSlices + slice(), column + lane() / 4, 8 * i);
        scales[i] = factor.scale;
        reader_.read(first[i], second[i], slice(), levels[i], factor.zero);
      } else {
        reader_.read(first[i], second[i], slice(), levels[i]);
      }
    }
  }

  template <class Visitor>
  __device__ void for_each_sum(float* matrix, int pitch, Visitor visit) const {
    matrix += lane() % 4 * 2 * pitch + warp_column() + lane() / 4;
#pragma unroll
    for (int j = 0; j < kWeightFragments; ++j) {
#pragma unroll
      for (int i = 0; i < kXFragments; ++i) {
#pragma unroll
        for (int k = 0; k < 4; ++k)
          visit(matrix[(8 * i + k % 2) * pitch + 16 * j + k / 2 * 8], sums_[j][i][k]);
      }
    }
  }

  XFeed x_;
  CodeFeed codes_;
  Factors factors_;
  LevelReader<kFormat> reader_;
  int units_;
  uint32_t shared_;
  float sums_[kWeightFragments][kXFragments][4] = {};
};

}  // namespace baton::cuda

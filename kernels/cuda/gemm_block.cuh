// Where one block of a product works, and how its sums leave it.
#pragma once

#include "kernels/cuda/pieces.cuh"

namespace baton::cuda {

/// 16-bit rows, or rows of codes, that start on multiples of 16 bytes.
struct GemmOperand {
  const std::byte* data;
  int64_t pitch;
  int rows;
};

/// kRows rows of x, and kColumns stored rows of the weights.
template <int kRows, int kColumns>
class GemmBlock {
 public:
  static dim3 grid(const GemmOperand& x, const GemmOperand& weights) {
    return ceil_div(x.rows, kRows) * ceil_div(weights.rows, kColumns);
  }

  __device__ GemmBlock(const GemmOperand& x, const GemmOperand& weights)
      : all_rows_(x.rows), all_columns_(weights.rows) {
    const unsigned band_blocks = kBandTiles * ceil_div<unsigned>(weights.rows, kColumns);
    const unsigned band_top = blockIdx.x / band_blocks * kBandTiles, in_band = blockIdx.x % band_blocks;
    const unsigned height = min(kBandTiles, ceil_div<unsigned>(x.rows, kRows) - band_top);
    first_row_ = (band_top + in_band % height) * kRows;
    first_column_ = in_band / height * kColumns;
  }

  __device__ int first_row() const { return first_row_; }
  __device__ int first_column() const { return first_column_; }

  /// Calls finish(row, column, eight sums) for all pieces of a [kRows][pitch] matrix that start inside the
  /// product.
  template <int kThreads, class Finish>
  __device__ void finish_all(const float* sums, int pitch, Finish finish) const {
    constexpr int kThreadsInRow = kColumns / kPiece;
    const int column = threadIdx.x % kThreadsInRow * kPiece, rows = min(kRows, all_rows_ - first_row_);
    if (first_column_ + column >= all_columns_) return;
#pragma unroll 1
    for (int row = threadIdx.x / kThreadsInRow; row < rows; row += kThreads / kThreadsInRow) {
      float piece[kPiece];
      load_floats(piece, sums + row * pitch + column);
      finish(first_row_ + row, first_column_ + column, piece);
    }
  }

 private:
  // Blocks go down a band of this many tiles before they move right, so that those that run together share
  // both their x and their weights in L2.
  static constexpr int kBandTiles = 16;

  int all_rows_, all_columns_;
  int first_row_, first_column_;
};

}  // namespace baton::cuda

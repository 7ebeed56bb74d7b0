// Where one block of a product works, and how its sums leave it.
#pragma once

#include <algorithm>

#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/row_groups.h"

namespace baton::cuda {

/// 16-bit rows, or rows of codes, that start on multiples of 16 bytes.
struct GemmOperand {
  const std::byte* data;
  int64_t pitch;
  int rows;
};

/// Up to kRows rows of one group, and kColumns stored rows of its weights.
template <int kRows, int kColumns>
class GemmBlock {
 public:
  static dim3 grid(const GemmOperand& x, const GemmOperand& weights, const RowGroups& groups) {
    // Each group may leave one tile partly empty.
    const int tiles = (x.rows + std::min(groups.count, x.rows) * (kRows - 1)) / kRows;
    return tiles * ceil_div(weights.rows, kColumns);
  }

  /// The whole block calls it.
  __device__ GemmBlock(const GemmOperand& x, const GemmOperand& weights, const RowGroups& groups)
      : end_row_(x.rows), all_columns_(weights.rows) {
    const unsigned across = ceil_div<unsigned>(weights.rows, kColumns), band_blocks = kBandTiles * across;
    if (groups.starts != nullptr) {
      first_column_ = blockIdx.x % across * kColumns;
      find_tile(groups, blockIdx.x / across);
      return;
    }
    const unsigned band_top = blockIdx.x / band_blocks * kBandTiles, in_band = blockIdx.x % band_blocks;
    const unsigned height = min(kBandTiles, ceil_div<unsigned>(x.rows, kRows) - band_top);
    first_row_ = (band_top + in_band % height) * kRows;
    first_column_ = in_band / height * kColumns;
  }

  /// The grid has room for any grouping, so some blocks may be left with nothing to do.
  __device__ bool idle() const { return first_row_ >= end_row_; }
  __device__ int group() const { return group_; }
  __device__ int first_row() const { return first_row_; }
  __device__ int end_row() const { return end_row_; }  // of the group
  __device__ int first_column() const { return first_column_; }

  /// Calls finish(row, column, eight sums) for all pieces of a [kRows][pitch] matrix that start inside the
  /// product.
  template <int kThreads, class Finish>
  __device__ void finish_all(const float* sums, int pitch, Finish finish) const {
    constexpr int kThreadsInRow = kColumns / kPiece;
    const int column = threadIdx.x % kThreadsInRow * kPiece, rows = min(kRows, end_row_ - first_row_);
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

  /// Tiles are numbered group by group. Each lane counts those of a run of groups, and the lane that has the
  /// tile tells the others.
  __device__ void find_tile(const RowGroups& groups, int tile) {
    const int lane = threadIdx.x % kWarp, run = ceil_div(groups.count, int{kWarp}), rows = end_row_;
    const int begin = min(lane * run, groups.count), end = min(begin + run, groups.count);
    const auto start = [&](int group) { return min(max(groups.starts[group] - groups.first, 0), rows); };
    const auto tiles = [&](int group) { return ceil_div<unsigned>(start(group + 1) - start(group), kRows); };
    int own = 0;
    for (int group = begin; group < end; ++group) own += tiles(group);
    int so_far = own;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int before = __shfl_up_sync(kAllLanes, so_far, distance);
      if (lane >= distance) so_far += before;
    }
    tile -= so_far - own;
    const bool mine = tile >= 0 && tile < own;
    first_row_ = end_row_ = 0;
    if (mine) {
#pragma unroll 1
      for (group_ = begin; tile >= tiles(group_); ++group_) tile -= tiles(group_);
      first_row_ = start(group_) + tile * kRows;
      end_row_ = start(group_ + 1);
    }
    group_ = __reduce_max_sync(kAllLanes, group_);
    first_row_ = __reduce_max_sync(kAllLanes, first_row_);
    end_row_ = __reduce_max_sync(kAllLanes, end_row_);
  }

  int group_ = 0, end_row_, all_columns_;
  int first_row_, first_column_;
};

}  // namespace baton::cuda

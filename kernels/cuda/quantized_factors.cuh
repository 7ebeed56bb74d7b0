// The scales and zeros of a grouped format, on their way through the stages of a product's pipeline.
#pragma once

#include "kernels/cuda/quantized_layout.h"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

/// The factors of quantized_layout.h. For a format without groups, `data` has the rows' scales.
struct FactorTable {
  const std::byte* data;
  uint32_t pitch = 0, zeros = 0;  // bytes in a row, and before its zeros
  uint32_t last_group = 0;
  uint32_t groups_per_slice = 0;  // times 2^31, rounded up

  explicit FactorTable(const PackedMatrix& matrix) {
    const QuantizedLayout layout(matrix);
    data = matrix.data + layout.scales;
    if (!is_grouped(matrix.format)) return;
    pitch = layout.factor_pitch;
    zeros = sizeof(float) * layout.padded_rows / 2;
    last_group = group_count(matrix.grouping) - 1;
    groups_per_slice = ceil_div<uint32_t>(1U << 31, matrix.grouping.size / kSlice);
  }
};

struct Factor {
  float scale;
  uint32_t zero;
};

/// A thread's part in copying the factors of kColumns stored rows to a stage. Each of its kStageSlices slices
/// gets its group's, so the arithmetic need not know how large a group is.
template <WeightFormat kFormat, int kColumns, int kStageSlices, int kThreads>
class FactorFeed {
  static constexpr int kScalePieces = sizeof(float) * kColumns / 2 / 16;  // of one slice's even or odd rows
  static constexpr int kPieces = factor_bytes(kFormat) * kColumns / 2 / 16;

 public:
  static constexpr int kBytes = 2 * kStageSlices * kPieces * 16;

  __device__ FactorFeed(const FactorTable& table, int first_column, int slices)
      : table_(table), first_(first_column / 2), slices_(slices) {}

  __device__ void copy_next(uint32_t tile) {
#pragma unroll
    for (int first = 0; first < kBytes / 16; first += kThreads) {
      const uint32_t index = first + threadIdx.x, row = index / kPieces, piece = index % kPieces;
      const uint32_t slice = next_slice_ + row / 2;
      if (index >= kBytes / 16 || slice >= slices_) continue;
      const uint32_t group = min(__umulhi(2 * slice, table_.groups_per_slice), table_.last_group);
      const uint32_t in_row = piece < kScalePieces ? 4 * first_ + 16 * piece
                                                   : table_.zeros + first_ + 16 * (piece - kScalePieces);
      copy_async(tile + 16 * index, table_.data + (uint64_t{2 * group + row % 2} * table_.pitch + in_row),
                 16);
    }
    next_slice_ += kStageSlices;
  }

  /// Of the tile's stored row `column + further`. `further` is even.
  static __device__ Factor read(uint32_t tile, int slice, unsigned column, int further) {
    const uint32_t row = tile + (2 * slice + column % 2) * kPieces * 16, index = column / 2 + further / 2;
    return {load_shared_float(row + 4 * index),
            kPieces > kScalePieces ? load_shared_byte(row + kScalePieces * 16 + index) : 0};
  }

 private:
  FactorTable table_;
  uint32_t first_, slices_, next_slice_ = 0;
};

}  // namespace baton::cuda

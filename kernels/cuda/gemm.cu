#include <utility>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_epilogue.cuh"
#include "kernels/cuda/gemm_pipeline.cuh"
#include "kernels/cuda/operations.h"
#include "kernels/rows.h"

namespace baton::cuda {
namespace {

constexpr int kFinishThreads = 128;

template <class T, int kTileIndex>
__global__ void __launch_bounds__(GemmPipeline<T, kTileIndex>::kThreads)
    gemm_kernel(GemmOperand x, GemmOperand weights, int inputs, const RowGroups groups,
                Epilogue<T> epilogue) {
  using Pipeline = GemmPipeline<T, kTileIndex>;
  constexpr int kRows = Pipeline::kRows, kColumns = Pipeline::kColumns;
  extern __shared__ __align__(128) float shared[];

  const GemmBlock<kRows, kColumns> block(x, weights, groups);
  if (block.idle()) return;
  x.rows = block.end_row();
  weights.data += block.group() * groups.stride;
  Pipeline pipeline(x, block.first_row(), groups.sources, weights, block.first_column(),
                    shared_address(shared));
  pipeline.run(inputs);

  // The sums pass through the stages' memory, so that a thread ends up with eight neighbours.
  constexpr int kPitch = kColumns + 8;
  static_assert(kRows * kPitch * sizeof(float) <= Pipeline::kSharedBytes);
  __syncthreads();
  pipeline.store_sums(shared, kPitch);
  __syncthreads();
  block.template finish_all<Pipeline::kThreads>(
      shared, kPitch, [&](int row, int column, float(&sums)[kPiece]) { epilogue.finish(row, column, sums); });
}

template <class T>
__global__ void __launch_bounds__(kFinishThreads)
    finish_kernel(const std::byte* sums, int64_t pitch, int columns, Epilogue<T> epilogue) {
  const int row = blockIdx.x, column = (blockIdx.y * kFinishThreads + threadIdx.x) * kPiece;
  if (column >= columns) return;
  const float* floats = reinterpret_cast<const float*>(sums + row * pitch) + column;
  const T* halves = reinterpret_cast<const T*>(sums + row * pitch) + column;
  float values[kPiece];
  if (column + kPiece > columns) {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      const int inside = min(i, columns - 1 - column);
      values[i] = epilogue.floats() ? floats[inside] : static_cast<float>(halves[inside]);
    }
  } else if (epilogue.floats()) {
    load_floats(values, floats);
  } else {
    load_piece(values, halves);
  }
  epilogue.finish(row, column, values);
}

template <class T, int kTileIndex = 0>
void launch_gemm(const Stream& stream, const Matmul& op, const RowGroups& groups, const GemmTile& tile) {
  if constexpr (kTileIndex + 1 < kGemmTiles.size()) {
    if (tile != kGemmTiles[kTileIndex]) return launch_gemm<T, kTileIndex + 1>(stream, op, groups, tile);
  }
  using Pipeline = GemmPipeline<T, kTileIndex>;
  const GemmOperand x{op.x.data, 2 * op.x.stride, op.out.rows};
  const GemmOperand weights{op.weights.data, 2 * row_stride(op.weights), stored_rows(op.weights)};
  const dim3 grid = GemmBlock<Pipeline::kRows, Pipeline::kColumns>::grid(x, weights, groups);
  launch(stream, gemm_kernel<T, kTileIndex>, {grid, dim3(Pipeline::kThreads), Pipeline::kSharedBytes}, x,
         weights, op.weights.inputs, groups, Epilogue<T>(op));
}

}  // namespace

void run_gemm(Stream& stream, const Matmul& op, const RowGroups& groups) {
  const int rows = op.out.rows;
  if (op.x.cols == 0 || in_whole_pieces(op.x)) {
    const GemmTile& tile = choose_tile(groups.likely_rows(rows), groups.likely_used * stored_rows(op.weights),
                                       stream.gpu().multiprocessors);
    return visit_half_type(op.x.dtype, [&]<class T>(T) { launch_gemm<T>(stream, op, groups, tile); });
  }
  const Tensor room = padded_like(op.x, stream.scratch().data(), rows, op.x.cols);
  const int most = std::min<size_t>(rows, stream.scratch().size() / pitch_of(room));
  if (most == 0 && rows > 0) {
    throw DeviceError("a row of " + std::to_string(op.x.cols) + " inputs does not fit in the GPU's scratch");
  }
  for (int first = 0; first < rows; first += most) {
    Matmul part = slice_rows(op, {first, std::min(first + most, rows)}, groups);
    RowGroups own = groups.from(first);
    const Tensor copy = room.slice_rows({0, part.out.rows});
    auto* const sources = reinterpret_cast<std::byte*>(std::exchange(own.sources, nullptr));
    const Tensor indices{
        sources != nullptr ? copy.device : nullptr, sources, DType::kInt32, 1, copy.rows, copy.rows};
    run(stream, GatherRows{std::exchange(part.x, copy), indices, copy});
    run_gemm(stream, part, own);
  }
}

void finish_sums(const Stream& stream, const Tensor& sums, const Matmul& op) {
  const dim3 grid(sums.rows, ceil_div(sums.cols, kFinishThreads * kPiece));
  visit_half_type(op.x.dtype, [&]<class T>(T) {
    launch(stream, finish_kernel<T>, {grid, dim3(kFinishThreads)}, sums.data, pitch_of(sums), sums.cols,
           Epilogue<T>(op));
  });
}

}  // namespace baton::cuda

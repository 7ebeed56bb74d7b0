#include <algorithm>

#include "kernels/cuda/gemm_epilogue.cuh"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/quantized_pipeline.cuh"

namespace baton::cuda {
namespace {

/// Only the last step depends on the model's type, so one kernel serves both.
struct ScaledEpilogue {
  const float* x_scales;
  bool bfloat16;
  Epilogue<__nv_bfloat16> in_bfloat16;
  Epilogue<__half> in_float16;

  /// `row_scales` has one for each stored row, or is null.
  __device__ void finish(int row, int column, float (&sums)[kPiece], const float* row_scales) const {
    float scales[kPiece] = {1, 1, 1, 1, 1, 1, 1, 1};
    if (row_scales != nullptr) load_floats(scales, row_scales + column);
#pragma unroll
    for (int i = 0; i < kPiece; ++i) sums[i] = sums[i] * scales[i] * x_scales[row];
    bfloat16 ? in_bfloat16.finish(row, column, sums) : in_float16.finish(row, column, sums);
  }
};

template <WeightFormat kFormat, int kTileIndex>
__global__ void __launch_bounds__(QuantizedPipeline<kFormat, kTileIndex>::kThreads)
    quantized_gemm_kernel(GemmOperand x, GemmOperand codes, FactorTable factors, int units,
                          const RowGroups groups, const ScaledEpilogue epilogue) {
  using Pipeline = QuantizedPipeline<kFormat, kTileIndex>;
  extern __shared__ __align__(128) float shared[];

  const GemmBlock<Pipeline::kRows, Pipeline::kColumns> block(x, codes, groups);
  if (block.idle()) return;
  x.rows = block.end_row();
  codes.data += block.group() * groups.stride;
  factors.data += block.group() * groups.stride;
  Pipeline pipeline(x, block.first_row(), codes, factors, block.first_column(), units,
                    shared_address(shared));
  pipeline.run();

  constexpr int kPitch = Pipeline::kColumns + 4;
  static_assert(Pipeline::kRows * kPitch * sizeof(float) <= Pipeline::kSharedBytes);
  pipeline.add_up_sums(shared, kPitch);
  const auto* scales = is_grouped(kFormat) ? nullptr : reinterpret_cast<const float*>(factors.data);
  block.template finish_all<Pipeline::kThreads>(
      shared, kPitch,
      [&](int row, int column, float(&sums)[kPiece]) { epilogue.finish(row, column, sums, scales); });
}

/// op.x gives only the type: `inputs` and `scales` stand for it.
template <WeightFormat kFormat, int kTileIndex = 0>
void launch_gemm(const Stream& stream, const Matmul& op, const RowGroups& groups, const Tensor& inputs,
                 const float* scales) {
  const int columns = stored_rows(op.weights);
  if constexpr (kTileIndex + 1 < kQuantizedTiles.size()) {
    if (choose_quantized_tile(groups.likely_rows(inputs.rows), groups.likely_used * columns,
                              stream.gpu().multiprocessors) != kTileIndex)
      return launch_gemm<kFormat, kTileIndex + 1>(stream, op, groups, inputs, scales);
  }
  using Pipeline = QuantizedPipeline<kFormat, kTileIndex>;
  const QuantizedLayout layout(op.weights);
  const GemmOperand x{inputs.data, 2 * inputs.stride, inputs.rows};
  const GemmOperand codes{op.weights.data + layout.codes, static_cast<int64_t>(layout.pitch), columns};
  const ScaledEpilogue epilogue{scales, op.x.dtype == DType::kBFloat16, Epilogue<__nv_bfloat16>(op),
                                Epilogue<__half>(op)};
  launch(stream, quantized_gemm_kernel<kFormat, kTileIndex>,
         {GemmBlock<Pipeline::kRows, Pipeline::kColumns>::grid(x, codes, groups), dim3(Pipeline::kThreads),
          Pipeline::kSharedBytes},
         x, codes, FactorTable(op.weights), layout.units, groups, epilogue);
}

}  // namespace

void multiply_quantized(const Stream& stream, const Matmul& op, const RowGroups& groups) {
  if (op.weights.outputs == 0) return;
  // The scratch has room for 63 rows of kMaxQuantizedInputs.
  const int rows = op.out.rows, width = QuantizedLayout(op.weights).units * kUnit;
  const size_t pitch = sizeof(__half) * width;
  const int most = std::min<size_t>(rows, stream.scratch().size() / (pitch + sizeof(float)));
  if (most == 0 && rows > 0)
    throw DeviceError("a row of " + std::to_string(width) + " inputs does not fit in the GPU's scratch");
  auto* const scales = reinterpret_cast<float*>(stream.scratch().data() + most * pitch);
  for (int first = 0; first < rows; first += most) {
    const Matmul part = slice_rows(op, {first, std::min(first + most, rows)}, groups);
    const Tensor inputs{op.x.device, stream.scratch().data(), DType::kFloat16, part.out.rows, width, width};
    transform_inputs(stream, part.x, op.weights, groups.from(first), inputs, scales);
    visit_format(op.weights.format, [&]<class Format>(Format) {
      launch_gemm<Format::value>(stream, part, groups.from(first), inputs, scales);
    });
  }
}

}  // namespace baton::cuda

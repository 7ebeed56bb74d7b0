#include <algorithm>

#include "kernels/cuda/gemm_epilogue.cuh"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/quantized_pipeline.cuh"

namespace baton::cuda {
namespace {

/// Only the last step depends on the model's type, so one kernel serves both.
struct ScaledEpilogue {
  const float *x_scales, *weight_scales;
  bool bfloat16;
  Epilogue<__nv_bfloat16> in_bfloat16;
  Epilogue<__half> in_float16;

  __device__ void finish(int row, int column, float (&sums)[kPiece]) const {
    float scales[kPiece];
    load_floats(scales, weight_scales + column);
#pragma unroll
    for (int i = 0; i < kPiece; ++i) sums[i] = sums[i] * scales[i] * x_scales[row];
    bfloat16 ? in_bfloat16.finish(row, column, sums) : in_float16.finish(row, column, sums);
  }
};

template <WeightFormat kFormat, int kTileIndex>
__global__ void __launch_bounds__(QuantizedPipeline<kFormat, kTileIndex>::kThreads)
    quantized_gemm_kernel(GemmOperand x, GemmOperand codes, int units, const ScaledEpilogue epilogue) {
  using Pipeline = QuantizedPipeline<kFormat, kTileIndex>;
  extern __shared__ __align__(128) float shared[];

  const GemmBlock<Pipeline::kRows, Pipeline::kColumns> block(x, codes);
  Pipeline pipeline(x, block.first_row(), codes, block.first_column(), units, shared_address(shared));
  pipeline.run();

  constexpr int kPitch = Pipeline::kColumns + 4;
  static_assert(Pipeline::kRows * kPitch * sizeof(float) <= Pipeline::kSharedBytes);
  pipeline.add_up_sums(shared, kPitch);
  block.template finish_all<Pipeline::kThreads>(
      shared, kPitch, [&](int row, int column, float(&sums)[kPiece]) { epilogue.finish(row, column, sums); });
}

/// op.x gives only the type: `inputs` and `scales` stand for it.
template <WeightFormat kFormat, int kTileIndex = 0>
void launch_gemm(const Stream& stream, const Matmul& op, const Tensor& inputs, const float* scales) {
  const int columns = stored_rows(op.weights);
  if constexpr (kTileIndex + 1 < kQuantizedTiles.size()) {
    if (choose_quantized_tile(inputs.rows, columns, stream.gpu().multiprocessors) != kTileIndex)
      return launch_gemm<kFormat, kTileIndex + 1>(stream, op, inputs, scales);
  }
  using Pipeline = QuantizedPipeline<kFormat, kTileIndex>;
  const QuantizedLayout layout(op.weights);
  const GemmOperand x{inputs.data, 2 * inputs.stride, inputs.rows};
  const GemmOperand codes{op.weights.data + layout.codes, static_cast<int64_t>(layout.pitch), columns};
  const ScaledEpilogue epilogue{scales, reinterpret_cast<const float*>(op.weights.data + layout.scales),
                                op.x.dtype == DType::kBFloat16, Epilogue<__nv_bfloat16>(op),
                                Epilogue<__half>(op)};
  launch(stream, quantized_gemm_kernel<kFormat, kTileIndex>,
         {GemmBlock<Pipeline::kRows, Pipeline::kColumns>::grid(x, codes), dim3(Pipeline::kThreads),
          Pipeline::kSharedBytes},
         x, codes, layout.units, epilogue);
}

}  // namespace

void multiply_quantized(const Stream& stream, const Matmul& op) {
  if (op.weights.outputs == 0) return;
  const auto multiply = op.weights.format == WeightFormat::kInt8   ? launch_gemm<WeightFormat::kInt8>
                        : op.weights.format == WeightFormat::kInt5 ? launch_gemm<WeightFormat::kInt5>
                                                                   : launch_gemm<WeightFormat::kInt4>;
  // The scratch has room for 63 rows of kMaxQuantizedInputs.
  const int width = round_up(op.weights.inputs, kUnit);
  const size_t pitch = sizeof(__half) * width;
  const int most = std::min<size_t>(op.x.rows, stream.scratch().size() / (pitch + sizeof(float)));
  auto* const scales = reinterpret_cast<float*>(stream.scratch().data() + most * pitch);
  for (int first = 0; first < op.x.rows; first += most) {
    const Matmul part = slice_rows(op, {first, std::min(first + most, op.x.rows)});
    const Tensor inputs{op.x.device, stream.scratch().data(), DType::kFloat16, part.x.rows, width, width};
    transform_inputs(stream, part.x, op.weights, inputs, scales);
    multiply(stream, part, inputs, scales);
  }
}

}  // namespace baton::cuda

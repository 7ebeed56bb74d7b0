// The operations on a matrix in an integer format. Like all others they only queue work.
#pragma once

#include "kernels/cuda/transfers.h"
#include "kernels/tensor.h"

namespace baton::cuda {

/// From any thread.
void pack_quantized(Transfers& transfers, const PackRows& op);
void embed_quantized(const Stream& stream, const Embed& op);

/// For a model of either type, the tensor cores multiply float16 inputs from transform_inputs by float16
/// levels. An output has one float accumulator for each of a unit's slices, to which mma adds 16 inputs at a
/// time, in order. The four are added in order, multiplied by the weights' scale and then by x's, and
/// finished as in gemm.h. Every tile gives the same bits. It uses the scratch.
void multiply_quantized(const Stream& stream, const Matmul& op);

/// Row i of `out` times scales[i] becomes x' of kernels/quantized.h. A scale is a power of two that keeps its
/// row well inside the range of float16. Shapes: out is dense float16 [x.rows, inputs in whole units].
void transform_inputs(const Stream& stream, const Tensor& x, const PackedMatrix& weights, const Tensor& out,
                      float* scales);

}  // namespace baton::cuda

// The operations on a matrix in any format but kExact. Like all others they only queue work.
#pragma once

#include "kernels/cuda/row_groups.h"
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
/// In a grouped format each slice is summed from zero, and joins its accumulator times its group's scale.
void multiply_quantized(const Stream& stream, const Matmul& op, const RowGroups& groups = {});

/// Row i of `out` times scales[i] becomes x' of kernels/quantized.h, or what the columns of kernels/grouped.h
/// multiply. A scale is a power of two that keeps its row inside the range of float16, where bfloat16 is
/// exact down to 2^-32 of the row's largest value. `out` is dense, in whole units.
void transform_inputs(const Stream& stream, const Tensor& x, const PackedMatrix& weights,
                      const RowGroups& groups, const Tensor& out, float* scales);

}  // namespace baton::cuda

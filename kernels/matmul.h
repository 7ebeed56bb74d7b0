// Linear layers over weights that were laid out for the device at load.
#pragma once

#include "kernels/tensor.h"

namespace baton {

/// How weights are held. kernels/quantized.h defines the integer formats.
enum class WeightFormat : uint8_t { kExact, kInt8, kInt5, kInt4 };

/// An [outputs, inputs] matrix in its device's own layout, in zeroed memory of Device::packed_bytes.
struct PackedMatrix {
  std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  int outputs = 0, inputs = 0;
  bool gated = false;  // holds a second matrix of the same shape, the gate
  WeightFormat format = WeightFormat::kExact;
};

/// Makes rows [first_output, first_output + count) of a matrix, or of its gate, from dense host rows of the
/// matrix's type. In an integer format the rows are codes, with their scales, as a Quantizer gives them.
struct PackRows {
  const std::byte* rows = nullptr;
  int count = 0;
  PackedMatrix matrix;
  int first_output = 0;
  bool gate = false;
  const float* scales = nullptr;
};

/// out = x weights^T + bias, or for gated weights silu(x gate^T + gate_bias) * (x weights^T + bias).
/// Shapes:   x is [rows, inputs] and out [rows, outputs]; they do not overlap. A bias is absent or float32
///           [1, outputs]. Nothing outside out's columns is written.
/// Numerics: each output is summed in float, in an order set by `inputs` alone. It has the same bits with
///           any other rows beside it, and at any place in any slice of the matrix. With integer
///           weights a CPU rounds each row of x to 8 bits, by a scale of that row's own, and sums exactly.
struct Matmul {
  Tensor x;
  PackedMatrix weights;
  Tensor bias, gate_bias;
  Tensor out;
};

}  // namespace baton

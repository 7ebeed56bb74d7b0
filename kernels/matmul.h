// Linear layers over weights that were laid out for the device at load.
#pragma once

#include "kernels/tensor.h"

namespace baton {

/// How weights are held. kernels/quantized.h defines the three integer formats that baton makes itself, and
/// kernels/grouped.h the three that checkpoints come in.
enum class WeightFormat : uint8_t { kExact, kInt8, kInt5, kInt4, kGroupInt4, kGroupInt8, kGroupFp8 };

/// The shape of a row in a grouped format.
struct Grouping {
  int columns = 0;       // codes in a row; without an order, `inputs` rounded up to kGroupUnit
  int size = 0;          // columns that share a scale, up to all of them
  bool ordered = false;  // a table says which input each column multiplies
  /// The checkpoint was made for 8-bit inputs, so a device may round x as it does for kInt8. Only with
  /// kGroupInt8, one group, no order, and zeros of 128.
  bool coarse_inputs = false;

  bool operator==(const Grouping&) const = default;
};

/// An [outputs, inputs] matrix in its device's own layout, in zeroed memory of Device::packed_bytes.
struct PackedMatrix {
  std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  int outputs = 0, inputs = 0;
  bool gated = false;  // holds a second matrix of the same shape, the gate
  WeightFormat format = WeightFormat::kExact;
  Grouping grouping{};
};

/// Makes rows [first_output, first_output + count) of a matrix, or of its gate, from dense host rows of the
/// matrix's type. In an integer format the rows are codes, with their scales, as a Quantizer gives them.
/// For a grouped format see kernels/grouped.h.
struct PackRows {
  const std::byte* rows = nullptr;
  int count = 0;
  PackedMatrix matrix;
  int first_output = 0;
  bool gate = false;
  const float* scales = nullptr;
  const uint8_t* zeros = nullptr;
};

/// out = x weights^T + bias, or for gated weights silu(x gate^T + gate_bias) * (x weights^T + bias).
/// Shapes:   x is [rows, inputs] and out [rows, outputs]; they do not overlap. A bias is absent or float32
///           [1, outputs]. Nothing outside out's columns is written.
/// Numerics: each output is summed in float, in an order set by `inputs` alone. It has the same bits with
///           any other rows beside it, and at any place in any slice of the matrix. With integer
///           weights a CPU rounds each row of x to 8 bits, by a scale of that row's own, and sums exactly.
///           With grouped weights their Grouping sets the order too.
struct Matmul {
  Tensor x;
  PackedMatrix weights;
  Tensor bias, gate_bias;
  Tensor out;
};

}  // namespace baton

// The residual connection and a LayerNorm after it, in one pass.
#pragma once

#include "kernels/tensor.h"

namespace baton {

/// For each row: residual += delta, then with c = residual - mean(residual),
/// out = weight * c / sqrt(mean(c^2) + epsilon) + bias.
/// Shapes:   residual, delta and out are [rows, dim], and do not overlap;
///           weight and bias are float32 [1, dim].
///           delta may be absent.
/// Numerics: sums in float, in an order set by dim alone: a row has the same bits in any batch.
struct AddLayerNorm {
  Tensor residual, delta, weight, bias;
  float epsilon = 0;
  Tensor out;
};

}  // namespace baton

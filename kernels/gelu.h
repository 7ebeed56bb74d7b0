// The activation of an MLP that has no gate.
#pragma once

#include "kernels/tensor.h"

namespace baton {

/// In place: x = x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))).
/// Shapes:   x may be any columns of a wider tensor; nothing outside them is written.
/// Numerics: an element's result depends on that element alone, wherever it lies.
struct Gelu {
  Tensor x;
};

}  // namespace baton

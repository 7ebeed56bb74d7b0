// Norms and the parts of a softmax, as one instruction set does them.
#pragma once

#include <span>

#include "kernels/rms_norm.h"

namespace baton::cpu {

struct RowKernels {
  void (*add_rms_norm)(const AddRmsNorm& op, int row);
  /// The largest value that is a number, or -infinity.
  float (*maximum)(std::span<const float> values);
  /// Sets out[i] = exp((values[i] - shift) * scale) and returns their sum. out is padded to whole vectors.
  float (*exponentials)(std::span<const float> values, float shift, float scale, float* out);
};

}  // namespace baton::cpu

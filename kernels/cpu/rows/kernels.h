// Norms, GELU and the parts of a softmax, as one instruction set does them.
#pragma once

#include <span>

#include "common/ids.h"
#include "kernels/gelu.h"
#include "kernels/layer_norm.h"
#include "kernels/rms_norm.h"

namespace baton::cpu {

inline constexpr int kDrawBlock = 256;

/// Sums of weights, each of which is taken too large by a factor from 1 to kSlack.
struct RoughMass {
  static constexpr double kSlack = 1.07;
  float all = 0, above = 0;
};

struct RowKernels {
  void (*add_rms_norm)(const AddRmsNorm& op, int row);
  void (*add_layer_norm)(const AddLayerNorm& op, int row);
  void (*gelu)(const Gelu& op, int row);
  /// The largest value that is a number, or -infinity.
  float (*maximum)(std::span<const float> values);
  /// Sets out[i] = exp((values[i] - shift) * scale) and returns their sum. out is padded to whole vectors.
  float (*exponentials)(std::span<const float> values, float shift, float scale, float* out);
  /// For up to kDrawBlock tokens from `first` on, with those weights: an upper bound, but for rounding, on
  /// ln(weight / exponential_noise).
  float (*race_bound)(std::span<const float> values, float shift, float scale, uint64_t key, Token first);
  /// The weights of all values, and of those above `bar`.
  RoughMass (*rough_mass)(std::span<const float> values, float shift, float scale, float bar);
};

}  // namespace baton::cpu

// Norms and the parts of a softmax, as one instruction set does them.
#pragma once

#include <span>

#include "common/ids.h"
#include "kernels/rms_norm.h"

namespace baton::cpu {

inline constexpr int kDrawBlock = 256;
inline constexpr int kMostForMass = 4095;

/// Weights lie in [0, 1], so the sum over a vocabulary of up to 2^22 fits.
constexpr int64_t fixed_point(float weight) { return static_cast<int64_t>(weight * 0x1p40F); }

/// Sums of weights in fixed point.
struct Mass {
  int64_t all = 0, above = 0;

  void operator+=(const Mass& other) {
    all += other.all;
    above += other.above;
  }
};

struct RowKernels {
  void (*add_rms_norm)(const AddRmsNorm& op, int row);
  /// The largest value that is a number, or -infinity.
  float (*maximum)(std::span<const float> values);
  /// Sets out[i] = exp((values[i] - shift) * scale) and returns their sum. out is padded to whole vectors.
  float (*exponentials)(std::span<const float> values, float shift, float scale, float* out);
  /// For up to kDrawBlock tokens from `first` on: an upper bound, but for rounding, on weight over
  /// exponential_noise among those that weigh at least `least`. `weights` is padded with zeros to whole
  /// vectors.
  float (*race_bound)(const float* weights, int count, float least, uint64_t key, Token first);
  /// Of up to kMostForMass tokens: those that weigh at least `least`, and of them those with a value above
  /// `bar`.
  Mass (*mass)(std::span<const float> values, const float* weights, float least, float bar);
};

}  // namespace baton::cpu

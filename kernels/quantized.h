// The integer weight formats, apart from any device's layout. docs/quantization.md gives the reasons.
//
// With f a matrix's *balance*, one factor for each input, and H the Hadamard transform of each 64 inputs:
//   x' = H(f x),   w' = H(w / f) / 64,   so that   x' . w' = x . w   and   w = f H(w').
// A row of w' is held as one scale and, for each input, the code of a level between -127 and 127. Inputs are
// padded with zeros to whole blocks first.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/hadamard.h"
#include "kernels/matmul.h"

namespace baton {

/// The most inputs whose products cannot overflow 32 bits.
inline constexpr int kMaxQuantizedInputs = 131072;

constexpr int padded_inputs(const PackedMatrix& matrix) { return round_up(matrix.inputs, kHadamardSize); }

constexpr int code_bits(WeightFormat format) {
  return format == WeightFormat::kInt8 ? 8 : format == WeightFormat::kInt5 ? 5 : 4;
}

/// An 8-bit code is its level. The others are a sign bit over an index into these: the Lloyd-Max levels of a
/// normal distribution, which the transform makes of any weights.
inline constexpr std::array<int8_t, 8> kInt4Magnitudes{6, 18, 31, 44, 58, 75, 96, 127};
inline constexpr std::array<int8_t, 16> kInt5Magnitudes{3,  8,  13, 18, 24, 29, 35,  41,
                                                        47, 54, 61, 70, 79, 90, 105, 127};

constexpr int level_of(WeightFormat format, uint8_t code) {
  if (format == WeightFormat::kInt8) return static_cast<int8_t>(code);
  if (format == WeightFormat::kInt5) return ((code & 16) != 0 ? -1 : 1) * kInt5Magnitudes[code & 15];
  return ((code & 8) != 0 ? -1 : 1) * kInt4Magnitudes[code & 7];
}

/// On every device an integer matrix begins with its balance: float32 [1, padded_inputs]. It must be the one
/// that the rows were quantised with.
inline Tensor balance_of(Device& device, const PackedMatrix& matrix) {
  return {&device, matrix.data, DType::kFloat32, 1, padded_inputs(matrix), padded_inputs(matrix)};
}

/// Shrinks the inputs that are usually large, so that their weights are held more finely. `energy` has each
/// input's mean square, relative to the others' (1 on average); with none, all count alike.
std::vector<float> make_balance(const PackedMatrix& matrix, std::span<const double> energy = {});

/// One thread's working memory. A row's result depends on that row and the balance alone, on any machine.
class Quantizer {
 public:
  /// Turns rows of the matrix's floating-point type into what Device::pack takes for its integer format.
  /// The result is valid until the next call. A row with a NaN or an infinity gets NaN for its scale.
  PackRows operator()(PackRows op, std::span<const float> balance);

 private:
  std::vector<float> factors_, row_, scales_;
  std::vector<uint8_t> codes_;
};

/// The weights that one row's codes stand for, all padded_inputs of them.
void restore_row(WeightFormat format, std::span<const uint8_t> codes, float scale, const float* balance,
                 float* out);

}  // namespace baton

// How floating-point matrices lie in memory on a CPU. It is the same on every path.
//
// The unit is a *pair group*: two vectors of 16 elements. In bfloat16 they are interleaved, so that each
// 32-bit lane holds a pair: one shift or one mask widens either vector, and the bfloat16 dot instruction
// takes the pair as it is. In the other types the first vector simply precedes the second.
//
// A *panel* holds 16 outputs of a matrix, one to a lane, as one pair group for each two inputs. A gated
// matrix alternates panels of the gate and of the weights.
#pragma once

#include <limits>
#include <type_traits>

#include "kernels/matmul.h"

namespace baton::cpu {

inline constexpr int kLanes = 16;
inline constexpr int kPairGroup = 2 * kLanes;
inline constexpr int kTileRows = 6;   // rows whose sums are held in registers together
inline constexpr int kSegment = 256;  // positions that attention takes at a time
inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

template <class T>
constexpr int pair_index(int lane, int half) {
  return std::is_same_v<T, BFloat16> ? 2 * lane + half : half * kLanes + lane;
}

template <class T>
constexpr int64_t panel_index(int lane, int input) {
  return int64_t{input / 2} * kPairGroup + pair_index<T>(lane, input % 2);
}

constexpr int64_t panel_size(int inputs) { return int64_t{ceil_div(inputs, 2)} * kPairGroup; }

constexpr int panel_count(const PackedMatrix& matrix) {
  return ceil_div(matrix.outputs, kLanes) * (matrix.gated ? 2 : 1);
}

}  // namespace baton::cpu

// From codes to float16 levels, exactly, in registers. A byte under the high byte of 1024 is that much more
// than 1024, and one subtraction serves two.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/quantized_layout.h"
#include "kernels/quantized.h"

namespace baton::cuda {

/// Each of the four low nibbles of `nibbles` picks one of the eight bytes; or, with its top bit set, that
/// byte's sign in all bits.
__device__ inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t nibbles) {
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(nibbles));
  return picked;
}

constexpr uint64_t as_bytes(const auto& magnitudes, int first) {
  uint64_t bytes = 0;
  for (int i = 0; i < 8; ++i) bytes |= static_cast<uint64_t>(magnitudes[first + i]) << 8 * i;
  return bytes;
}

/// For blocks of one dimension.
template <WeightFormat kFormat>
class LevelReader {
  // What nibbles below 8 stand for, and what the others do.
  static constexpr bool kFiveBits = kFormat == WeightFormat::kInt5;
  static constexpr uint64_t kLow = kFiveBits ? as_bytes(kInt5Magnitudes, 0) : as_bytes(kInt4Magnitudes, 0);
  static constexpr uint64_t kHigh = kFiveBits ? as_bytes(kInt5Magnitudes, 8) : kLow;

 public:
  /// A lane's four pairs of a slice, from its words of the slice's first and second piece. An e4m3 code gives
  /// 1/256 of its value.
  __device__ void read(uint32_t first, uint32_t second, int slice, uint32_t (&pairs)[4],
                       uint32_t zero = 128) const {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if constexpr (kFormat == WeightFormat::kGroupFp8) {
        const uint32_t codes = pick_bytes(j < 2 ? first : second, 0, j % 2 == 0 ? 0x1404 : 0x3424);
        pairs[j] = (codes & 0x80008000) | (codes >> 1 & 0x3F803F80);
      } else if constexpr (kFormat == WeightFormat::kGroupInt4) {
        pairs[j] = less((first >> 4 * j & 0x000F000F) | high_byte_ * 0x01000100, zero);
      } else if constexpr (in_bytes(kFormat)) {
        pairs[j] = widen(j < 2 ? first : second, j % 2, zero);
      } else {
        // No magnitude has a sign, so each table gives 0 for the nibbles of the other.
        const uint32_t low = pick_bytes(low_start_, kLow >> 32, first >> j / 2 * 16);
        const uint32_t high = pick_bytes(high_start_, kHigh >> 32, (first ^ 0x88888888) >> j / 2 * 16);
        pairs[j] = kFiveBits ? widen(low | high, j % 2, 0) ^ (second << 4 * slice << j & 0x80008000)
                             : widen(0x80808080 + low - high, j % 2, 128);
      }
    }
  }

 private:
  /// Bytes 2 half and the next, each less `zero`.
  __device__ uint32_t widen(uint32_t bytes, int half, uint32_t zero) const {
    return less(pick_bytes(bytes, high_byte_, half == 0 ? 0x4140 : 0x4342), zero);
  }

  /// Takes 1024 + zero from both halves.
  static __device__ uint32_t less(uint32_t pair, uint32_t zero) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"((0x6400 + zero) * 0x10001));
    return pair;
  }

  // prmt takes only one constant, and the compiler would copy a second to a register before each use. Adding
  // threadIdx.y keeps these in registers.
  uint32_t high_byte_ = 0x64 + threadIdx.y;
  uint32_t low_start_ = static_cast<uint32_t>(kLow) + threadIdx.y;
  uint32_t high_start_ = static_cast<uint32_t>(kHigh) + threadIdx.y;
};

}  // namespace baton::cuda

// Intel's tile registers. Every tile has one shape, 16 rows of 64 bytes, so that no kernel reconfigures them
// for another. tests/kernels/tile_model.h has the same functions in plain C++.
#pragma once

#include "kernels/cpu/target.h"

namespace baton::cpu {

struct Amx {
  /// Call before the others, on each thread. It costs a branch after the first time.
  BATON_INLINE static void ready() {
    static thread_local bool configured = false;
    if (configured) return;
    struct alignas(64) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } shapes;
    asm volatile("ldtilecfg %0" : : "m"(shapes));
    configured = true;
  }

  template <int kTile>
  BATON_INLINE static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  /// `stride` is the distance between rows, in bytes.
  template <int kTile>
  BATON_INLINE static void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "i"(kTile), "r"(from), "r"(stride) : "memory");
  }
  /// The same, for memory that need not stay in the first-level cache.
  template <int kTile>
  BATON_INLINE static void stream(const void* from, int64_t stride) {
    asm volatile("tileloaddt1 (%1,%2,1), %%tmm%c0" : : "i"(kTile), "r"(from), "r"(stride) : "memory");
  }
  template <int kTile>
  BATON_INLINE static void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,1)" : : "i"(kTile), "r"(to), "r"(stride) : "memory");
  }

  /// sums[r][c] += left[r][2 k + i] * right[k][2 c + i], over k < 16 and i < 2: bfloat16 into float.
  template <int kSums, int kLeft, int kRight>
  BATON_INLINE static void dot_bf16() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
  }
  /// sums[r][c] += left[r][4 k + i] * right[k][4 c + i], over k < 16 and i < 4: int8 into int32.
  template <int kSums, int kLeft, int kRight>
  BATON_INLINE static void dot_int8() {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
  }
};

}  // namespace baton::cpu

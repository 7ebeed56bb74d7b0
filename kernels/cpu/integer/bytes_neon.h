// The line of bytes_portable.h, in four NEON registers. Include it inside BATON_BEGIN_TARGET.
#pragma once

#include <arm_neon.h>

#include "kernels/cpu/target.h"

namespace baton::cpu::integer {

/// `kDot`: whether there is sdot, which does the work of four instructions of Armv8.0.
template <bool kDot>
struct NeonLine {
  static constexpr int kFloats = 4, kRows = 4, kOffset = 0;
  static constexpr int kSums = 2;  // with more, unpacking two panels of 5 bits at once would spill them
  static constexpr bool kSpills = false;

  int8x16_t q0, q1, q2, q3;

  BATON_INLINE static NeonLine load(const void* from) {
    const auto* bytes = static_cast<const int8_t*>(from);
    return {vld1q_s8(bytes), vld1q_s8(bytes + 16), vld1q_s8(bytes + 32), vld1q_s8(bytes + 48)};
  }
  BATON_INLINE static NeonLine broadcast(const int8_t* four) {
    int32_t word = 0;
    std::memcpy(&word, four, sizeof word);
    const int8x16_t bytes = vreinterpretq_s8_s32(vdupq_n_s32(word));
    return {bytes, bytes, bytes, bytes};
  }
  BATON_INLINE static NeonLine rounded(const float* values, float factor) {
    return {rounded_sixteen(values, factor), rounded_sixteen(values + 16, factor),
            rounded_sixteen(values + 32, factor), rounded_sixteen(values + 48, factor)};
  }
  BATON_INLINE void store(void* to) const {
    auto* bytes = static_cast<int8_t*>(to);
    vst1q_s8(bytes, q0);
    vst1q_s8(bytes + 16, q1);
    vst1q_s8(bytes + 32, q2);
    vst1q_s8(bytes + 48, q3);
  }

  template <int kHalf>
  BATON_INLINE NeonLine look_up(const int8_t* table) const {
    const auto entry = [entries = vld1q_s8(table)](int8x16_t bytes) {
      const uint8x16_t nibbles = vreinterpretq_u8_s8(bytes);
      return vqtbl1q_s8(entries, kHalf == 0 ? nibbles & 15 : nibbles >> 4);
    };
    return {entry(q0), entry(q1), entry(q2), entry(q3)};
  }
  BATON_INLINE NeonLine negated_where(NeonLine signs, int bit) const {
    const auto negated = [mask = vdupq_n_s8(static_cast<int8_t>(1 << bit))](int8x16_t bytes, int8x16_t bits) {
      return vbslq_s8(vtstq_s8(bits, mask), vnegq_s8(bytes), bytes);
    };
    return {negated(q0, signs.q0), negated(q1, signs.q1), negated(q2, signs.q2), negated(q3, signs.q3)};
  }

  struct Sums {
    int32x4_t q0, q1, q2, q3;

    BATON_INLINE static Sums zero() {
      const int32x4_t zeros = vdupq_n_s32(0);
      return {zeros, zeros, zeros, zeros};
    }
    BATON_INLINE void add_products(NeonLine x, NeonLine weights) {
      add_quarter(q0, x.q0, weights.q0);
      add_quarter(q1, x.q0, weights.q1);
      add_quarter(q2, x.q0, weights.q2);
      add_quarter(q3, x.q0, weights.q3);
    }
    BATON_INLINE void store(int32_t* to) const {
      vst1q_s32(to, q0);
      vst1q_s32(to + 4, q1);
      vst1q_s32(to + 8, q2);
      vst1q_s32(to + 12, q3);
    }
  };

  template <class V>
  BATON_INLINE static V floats(const int32_t* sums, int32_t /*excess*/) {
    return {vcvtq_f32_s32(vld1q_s32(sums)), vcvtq_f32_s32(vld1q_s32(sums + 4)),
            vcvtq_f32_s32(vld1q_s32(sums + 8)), vcvtq_f32_s32(vld1q_s32(sums + 12))};
  }

 private:
  // In assembly, so that the compiler keeps the order and the sums stay in registers.
  BATON_INLINE static void add_quarter(int32x4_t& sums, int8x16_t x, int8x16_t weights) {
    if constexpr (kDot) {
      const int32_t four = vreinterpretq_s32_s8(x)[0];  // a plain load, as in Neon::add_product
      asm volatile("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(weights), "w"(four));
    } else {
      // No level is -128, so two products fit in 16 bits.
      const int16x8_t pairs =
          vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(weights)), vmull_high_s8(x, weights));
      asm volatile("sadalp %0.4s, %1.8h" : "+w"(sums) : "w"(pairs));
    }
  }

  BATON_INLINE static int8x16_t rounded_sixteen(const float* values, float factor) {
    const auto four = [&](int first) {
      return vreinterpretq_s16_s32(vcvtnq_s32_f32(vld1q_f32(values + first) * factor));
    };
    return vuzp1q_s8(vreinterpretq_s8_s16(vuzp1q_s16(four(0), four(4))),
                     vreinterpretq_s8_s16(vuzp1q_s16(four(8), four(12))));
  }
};

#ifdef BATON_FEATURES
using NeonBytes = NeonLine<true>;
#else
using NeonBytes = NeonLine<false>;
#endif

}  // namespace baton::cpu::integer

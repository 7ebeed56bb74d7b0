// The vector type of scalar.h, in four NEON registers. It needs only Armv8.0.
#pragma once

#include <arm_neon.h>

#include "kernels/cpu/target.h"

namespace baton::cpu {

struct Neon {
  static constexpr int kRegisters = 8;
  static constexpr bool kBf16Dot = false;
  static constexpr bool kByteShuffle = true;

  float32x4_t q0, q1, q2, q3;

  BATON_INLINE static Neon all(float value) {
    const float32x4_t four = vdupq_n_f32(value);
    return {four, four, four, four};
  }
  BATON_INLINE static Neon load(const float* from) {
    return {vld1q_f32(from), vld1q_f32(from + 4), vld1q_f32(from + 8), vld1q_f32(from + 12)};
  }
  template <int kHalf>
  BATON_INLINE static Neon load_half(const float* group) {
    return load(group + pair_index<float>(0, kHalf));
  }
  template <int kHalf>
  BATON_INLINE static Neon load_half(const Float16* group) {
    const auto* bits = reinterpret_cast<const uint16_t*>(group + pair_index<Float16>(0, kHalf));
    const float16x8_t low = vreinterpretq_f16_u16(vld1q_u16(bits));
    const float16x8_t high = vreinterpretq_f16_u16(vld1q_u16(bits + 8));
    return {vcvt_f32_f16(vget_low_f16(low)), vcvt_high_f32_f16(low), vcvt_f32_f16(vget_low_f16(high)),
            vcvt_high_f32_f16(high)};
  }
  template <int kHalf>
  BATON_INLINE static Neon load_half(const BFloat16* group) {
    // Hides that both halves come from one place. The compiler would load it once, and spill sums to hold it.
    if constexpr (kHalf == 1) asm("" : "+r"(group));
    return {half_of<kHalf>(group), half_of<kHalf>(group + 8), half_of<kHalf>(group + 16),
            half_of<kHalf>(group + 24)};
  }
  template <int kHalf>
  BATON_INLINE static Neon load_half(const int8_t* group) {
    const int8x16_t bytes = vld1q_s8(group + pair_index<int8_t>(0, kHalf));
    const int16x8_t low = vmovl_s8(vget_low_s8(bytes)), high = vmovl_high_s8(bytes);
    return {vcvtq_f32_s32(vmovl_s16(vget_low_s16(low))), vcvtq_f32_s32(vmovl_high_s16(low)),
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(high))), vcvtq_f32_s32(vmovl_high_s16(high))};
  }
  BATON_INLINE void store(float* to) const {
    vst1q_f32(to, q0);
    vst1q_f32(to + 4, q1);
    vst1q_f32(to + 8, q2);
    vst1q_f32(to + 12, q3);
  }
  template <int kDistance>
  BATON_INLINE Neon swapped() const {
    if constexpr (kDistance == 1) return each([](float32x4_t x) { return vrev64q_f32(x); }, *this);
    if constexpr (kDistance == 2) return each([](float32x4_t x) { return vextq_f32(x, x, 2); }, *this);
    if constexpr (kDistance == 4) return {q1, q0, q3, q2};
    return {q2, q3, q0, q1};
  }

  BATON_INLINE Neon operator+(Neon b) const { return {q0 + b.q0, q1 + b.q1, q2 + b.q2, q3 + b.q3}; }
  BATON_INLINE Neon operator-(Neon b) const { return {q0 - b.q0, q1 - b.q1, q2 - b.q2, q3 - b.q3}; }
  BATON_INLINE Neon operator*(Neon b) const { return {q0 * b.q0, q1 * b.q1, q2 * b.q2, q3 * b.q3}; }
  BATON_INLINE Neon operator/(Neon b) const { return {q0 / b.q0, q1 / b.q1, q2 / b.q2, q3 / b.q3}; }
  BATON_INLINE static Neon fma(Neon a, Neon b, Neon c) {
    return each([](auto x, auto y, auto sum) { return vfmaq_f32(sum, x, y); }, a, b, c);
  }
  /// Takes `a` from one lane, which a plain load fills. Spreading it would occupy a multiplier's pipe.
  BATON_INLINE void add_product(Neon a, Neon b) {
    const float factor = a.q0[0];
    add_product(q0, factor, b.q0);
    add_product(q1, factor, b.q1);
    add_product(q2, factor, b.q2);
    add_product(q3, factor, b.q3);
  }
  /// Neither fmax nor fmaxnm gives b where either is NaN.
  BATON_INLINE static Neon max(Neon a, Neon b) { return if_less(b, a, a, b); }
  BATON_INLINE static Neon if_less(Neon a, Neon b, Neon yes, Neon no) {
    return each(
        [](auto x, auto y, auto first, auto second) { return vbslq_f32(vcltq_f32(x, y), first, second); }, a,
        b, yes, no);
  }
  BATON_INLINE Neon to_exponent() const {
    return each([](float32x4_t x) { return vreinterpretq_f32_u32(vreinterpretq_u32_f32(x) << 23); }, *this);
  }

  template <int kHalf>
  BATON_INLINE static void expand(const uint8_t* lows, const uint8_t* codes, const uint8_t* table,
                                  uint8_t* to) {
    const uint8x16_t highs = vld1q_u8(table);
    BATON_UNROLL
    for (int64_t i = 0; i < 64; i += 16) {
      const uint8x16_t nibbles = vld1q_u8(codes + i), low = vld1q_u8(lows + i);
      const uint8x16_t high = vqtbl1q_u8(highs, kHalf == 0 ? nibbles & 15 : nibbles >> 4);
      vst1q_u8(to + i, vzip1q_u8(low, high));
      vst1q_u8(to + i + 64, vzip2q_u8(low, high));
    }
  }

 private:
  template <class Function, class... Vectors>
  BATON_INLINE static Neon each(Function function, Vectors... vectors) {
    return {function(vectors.q0...), function(vectors.q1...), function(vectors.q2...),
            function(vectors.q3...)};
  }

  BATON_INLINE static void add_product(float32x4_t& sum, float a, float32x4_t b) {
    asm volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(b), "w"(a));
  }

  // Every pipe can transpose, and on many cores only half of them can shift.
  template <int kHalf>
  BATON_INLINE static float32x4_t half_of(const BFloat16* from) {
    const uint16x8_t pairs = vld1q_u16(reinterpret_cast<const uint16_t*>(from)), zero = vdupq_n_u16(0);
    return vreinterpretq_f32_u16(kHalf == 0 ? vtrn1q_u16(zero, pairs) : vtrn2q_u16(zero, pairs));
  }
};

}  // namespace baton::cpu

// The vector type of scalar.h, in one AVX-512 register. Include it inside BATON_BEGIN_TARGET.
#pragma once

#include <immintrin.h>

#include "kernels/cpu/target.h"

namespace baton::cpu {

template <bool kDot>
struct Avx512 {
  static constexpr int kRegisters = 32;
  static constexpr bool kBf16Dot = kDot;
  static constexpr bool kByteShuffle = true;

  __m512 lanes;

  BATON_INLINE static Avx512 all(float value) { return {_mm512_set1_ps(value)}; }
  BATON_INLINE static Avx512 load(const float* from) { return {_mm512_loadu_ps(from)}; }
  template <int kHalf>
  BATON_INLINE static Avx512 load_half(const float* group) {
    return load(group + pair_index<float>(0, kHalf));
  }
  template <int kHalf>
  BATON_INLINE static Avx512 load_half(const Float16* group) {
    const auto* halves = reinterpret_cast<const __m256i*>(group + pair_index<Float16>(0, kHalf));
    return {_mm512_cvtph_ps(_mm256_loadu_si256(halves))};
  }
  template <int kHalf>
  BATON_INLINE static Avx512 load_half(const BFloat16* group) {
    // Hides that both halves come from one place. The compiler would load it once, and spill a sum to hold
    // it.
    if constexpr (kHalf == 1) asm("" : "+r"(group));
    const __m512i pairs = _mm512_loadu_si512(group);
    return {_mm512_castsi512_ps(kHalf == 0 ? _mm512_slli_epi32(pairs, 16)
                                           : _mm512_and_si512(pairs, _mm512_set1_epi32(-0x10000)))};
  }
  template <int kHalf>
  BATON_INLINE static Avx512 load_half(const int8_t* group) {
    const auto* bytes = reinterpret_cast<const __m128i*>(group + pair_index<int8_t>(0, kHalf));
    return {_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes)))};
  }
  BATON_INLINE void store(float* to) const { _mm512_storeu_ps(to, lanes); }
  /// Stores a whole line past the caches. Other threads may not see it before end_streaming.
  BATON_INLINE void stream(float* to) const { _mm512_stream_ps(to, lanes); }
  BATON_INLINE static void end_streaming() { _mm_sfence(); }
  template <int kDistance>
  BATON_INLINE Avx512 swapped() const {
    constexpr int kOrder = kDistance == 1 || kDistance == 4 ? 0xB1 : 0x4E;
    if constexpr (kDistance < 4) return {_mm512_permute_ps(lanes, kOrder)};
    return {_mm512_shuffle_f32x4(lanes, lanes, kOrder)};
  }

  BATON_INLINE static void store_pairs(Avx512 first, Avx512 second, BFloat16* group) {
    const __m512i high_halves = _mm512_set4_epi32(0x0F0E, 0x0B0A, 0x0706, 0x0302);
    _mm512_storeu_si512(group, _mm512_mask_shuffle_epi8(_mm512_castps_si512(second.lanes), 0x3333333333333333,
                                                        _mm512_castps_si512(first.lanes), high_halves));
  }
  BATON_INLINE static void store_rounded(Avx512 first, Avx512 second, BFloat16* to)
    requires kDot
  {
    _mm512_storeu_si512(to, reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(second.lanes, first.lanes)));
  }
  BATON_INLINE Avx512 fraction() const { return {_mm512_reduce_ps(lanes, _MM_FROUND_TO_NEG_INF)}; }
  BATON_INLINE Avx512 doubled(Avx512 times) const { return {_mm512_scalef_ps(lanes, times.lanes)}; }

  BATON_INLINE Avx512 operator+(Avx512 b) const { return {lanes + b.lanes}; }
  BATON_INLINE Avx512 operator-(Avx512 b) const { return {lanes - b.lanes}; }
  BATON_INLINE Avx512 operator*(Avx512 b) const { return {lanes * b.lanes}; }
  BATON_INLINE Avx512 operator/(Avx512 b) const { return {lanes / b.lanes}; }
  BATON_INLINE static Avx512 fma(Avx512 a, Avx512 b, Avx512 c) {
    return {_mm512_fmadd_ps(a.lanes, b.lanes, c.lanes)};
  }
  BATON_INLINE void add_product(Avx512 a, Avx512 b) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(lanes) : "v"(a.lanes), "v"(b.lanes));
  }
  BATON_INLINE static Avx512 max(Avx512 a, Avx512 b) { return {_mm512_max_ps(a.lanes, b.lanes)}; }
  BATON_INLINE static Avx512 if_less(Avx512 a, Avx512 b, Avx512 yes, Avx512 no) {
    return {_mm512_mask_blend_ps(_mm512_cmp_ps_mask(a.lanes, b.lanes, _CMP_LT_OQ), no.lanes, yes.lanes)};
  }
  BATON_INLINE Avx512 to_exponent() const {
    return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(lanes), 23))};
  }

  template <int kHalf>
  BATON_INLINE static void expand(const uint8_t* lows, const uint8_t* codes, const uint8_t* table,
                                  uint8_t* to) {
    const __m512i highs = _mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
    const __m512i nibbles = _mm512_loadu_si512(codes), low = _mm512_loadu_si512(lows);
    const __m512i code = (kHalf == 0 ? nibbles : _mm512_srli_epi16(nibbles, 4)) & _mm512_set1_epi8(15);
    const __m512i high = _mm512_shuffle_epi8(highs, code);
    _mm512_storeu_si512(to, _mm512_unpacklo_epi8(low, high));
    _mm512_storeu_si512(to + 64, _mm512_unpackhi_epi8(low, high));
  }

  BATON_INLINE static Avx512 dot(const BFloat16* x, const BFloat16* group, Avx512 sum)
    requires kDot
  {
    int32_t pair = 0;
    std::memcpy(&pair, x, sizeof pair);
    return {_mm512_dpbf16_ps(sum.lanes, reinterpret_cast<__m512bh>(_mm512_set1_epi32(pair)),
                             reinterpret_cast<__m512bh>(_mm512_loadu_si512(group)))};
  }
};

}  // namespace baton::cpu

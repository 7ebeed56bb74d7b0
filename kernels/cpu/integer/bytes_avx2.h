// The line of bytes_portable.h, in two AVX2 registers. Include it inside BATON_BEGIN_TARGET.
#pragma once

#include <immintrin.h>

#include "kernels/cpu/target.h"

namespace baton::cpu::integer {

struct Avx2Bytes {
  static constexpr int kFloats = 8, kRows = 4, kSums = 4, kOffset = 0;

  __m256i low, high;

  BATON_INLINE static Avx2Bytes load(const void* from) {
    const auto* halves = static_cast<const __m256i*>(from);
    return {_mm256_loadu_si256(halves), _mm256_loadu_si256(halves + 1)};
  }
  BATON_INLINE static Avx2Bytes broadcast(const int8_t* four) {
    int32_t word = 0;
    std::memcpy(&word, four, sizeof word);
    return {_mm256_set1_epi32(word), _mm256_set1_epi32(word)};
  }
  BATON_INLINE static Avx2Bytes rounded(const float* values, float factor) {
    return {rounded_half(values, factor), rounded_half(values + 32, factor)};
  }
  BATON_INLINE void store(void* to) const {
    _mm256_storeu_si256(static_cast<__m256i*>(to), low);
    _mm256_storeu_si256(static_cast<__m256i*>(to) + 1, high);
  }

  template <int kHalf>
  BATON_INLINE Avx2Bytes look_up(const int8_t* table) const {
    const __m256i entries =
        _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
    const __m256i nibble = _mm256_set1_epi8(15);
    return {_mm256_shuffle_epi8(entries, _mm256_srli_epi16(low, 4 * kHalf) & nibble),
            _mm256_shuffle_epi8(entries, _mm256_srli_epi16(high, 4 * kHalf) & nibble)};
  }
  BATON_INLINE Avx2Bytes negated_where(Avx2Bytes signs, int bit) const {
    const __m256i shift = _mm256_set1_epi32(7 - bit), one = _mm256_set1_epi8(1);
    return {_mm256_sign_epi8(low, _mm256_sllv_epi32(signs.low, shift) | one),
            _mm256_sign_epi8(high, _mm256_sllv_epi32(signs.high, shift) | one)};
  }

  struct Sums {
    __m256i low, high;

    BATON_INLINE static Sums zero() { return {_mm256_setzero_si256(), _mm256_setzero_si256()}; }
    BATON_INLINE void add_products(Avx2Bytes x, Avx2Bytes weights) {
      add_half(low, x.low, weights.low);
      add_half(high, x.high, weights.high);
    }
    BATON_INLINE void store(int32_t* to) const { Avx2Bytes{low, high}.store(to); }
  };

  template <class V>
  BATON_INLINE static V floats(const int32_t* sums, int32_t /*excess*/) {
    const Avx2Bytes line = load(sums);
    return {_mm256_cvtepi32_ps(line.low), _mm256_cvtepi32_ps(line.high)};
  }

 private:
  // The instruction wants one side unsigned, and saturates at 16 bits. Moving the weights' signs to x meets
  // both.
  BATON_INLINE static void add_half(__m256i& sums, __m256i x, __m256i weights) {
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(x, weights));
    asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
  }

  BATON_INLINE static __m256i rounded_eight(const float* values, float factor) {
    return _mm256_cvtps_epi32(_mm256_loadu_ps(values) * factor);
  }
  BATON_INLINE static __m256i rounded_half(const float* values, float factor) {
    const __m256i first =
        _mm256_packs_epi32(rounded_eight(values, factor), rounded_eight(values + 8, factor));
    const __m256i second =
        _mm256_packs_epi32(rounded_eight(values + 16, factor), rounded_eight(values + 24, factor));
    return _mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second),
                                       _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }
};

}  // namespace baton::cpu::integer

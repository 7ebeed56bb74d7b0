// The vector type of scalar.h, in two AVX2 registers. Include it inside BATON_BEGIN_TARGET.
#pragma once

#include <immintrin.h>

#include "kernels/cpu/target.h"

namespace baton::cpu {

struct Avx2 {
  static constexpr int kRegisters = 8;
  static constexpr bool kBf16Dot = false;
  static constexpr bool kByteShuffle = true;

  __m256 low, high;

  BATON_INLINE static Avx2 all(float value) { return {_mm256_set1_ps(value), _mm256_set1_ps(value)}; }
  BATON_INLINE static Avx2 load(const float* from) {
    return {_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)};
  }
  template <int kHalf>
  BATON_INLINE static Avx2 load_half(const float* group) {
    return load(group + pair_index<float>(0, kHalf));
  }
  template <int kHalf>
  BATON_INLINE static Avx2 load_half(const Float16* group) {
    const auto* halves = reinterpret_cast<const __m128i*>(group + pair_index<Float16>(0, kHalf));
    return {_mm256_cvtph_ps(_mm_loadu_si128(halves)), _mm256_cvtph_ps(_mm_loadu_si128(halves + 1))};
  }
  template <int kHalf>
  BATON_INLINE static Avx2 load_half(const BFloat16* group) {
    // A masked load is one instruction, and a shifted one two. So the upper lanes' first half is read from
    // one element earlier, which for the lower lanes would lie outside the group.
    const __m256 high = upper_halves(group + kLanes - 1 + kHalf);
    if constexpr (kHalf == 1) return {upper_halves(group), high};
    return {_mm256_castsi256_ps(_mm256_slli_epi32(load_apart(group), 16)), high};
  }
  template <int kHalf>
  BATON_INLINE static Avx2 load_half(const int8_t* group) {
    const int8_t* bytes = group + pair_index<int8_t>(0, kHalf);
    return {_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(bytes))),
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(bytes + 8)))};
  }
  BATON_INLINE void store(float* to) const {
    _mm256_storeu_ps(to, low);
    _mm256_storeu_ps(to + 8, high);
  }
  template <int kDistance>
  BATON_INLINE Avx2 swapped() const {
    constexpr int kOrder = kDistance == 1 ? 0xB1 : 0x4E;
    if constexpr (kDistance < 4) return {_mm256_permute_ps(low, kOrder), _mm256_permute_ps(high, kOrder)};
    if constexpr (kDistance == 4)
      return {_mm256_permute2f128_ps(low, low, 1), _mm256_permute2f128_ps(high, high, 1)};
    return {high, low};
  }

  BATON_INLINE Avx2 operator+(Avx2 b) const { return {low + b.low, high + b.high}; }
  BATON_INLINE Avx2 operator-(Avx2 b) const { return {low - b.low, high - b.high}; }
  BATON_INLINE Avx2 operator*(Avx2 b) const { return {low * b.low, high * b.high}; }
  BATON_INLINE Avx2 operator/(Avx2 b) const { return {low / b.low, high / b.high}; }
  BATON_INLINE static Avx2 fma(Avx2 a, Avx2 b, Avx2 c) {
    return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
  }
  BATON_INLINE void add_product(Avx2 a, Avx2 b) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+&x"(low) : "x"(a.low), "x"(b.low));
    asm volatile("vfmadd231ps %2, %1, %0" : "+&x"(high) : "x"(a.high), "x"(b.high));
  }
  BATON_INLINE static Avx2 max(Avx2 a, Avx2 b) {
    return {_mm256_max_ps(a.low, b.low), _mm256_max_ps(a.high, b.high)};
  }
  BATON_INLINE static Avx2 if_less(Avx2 a, Avx2 b, Avx2 yes, Avx2 no) {
    return {_mm256_blendv_ps(no.low, yes.low, _mm256_cmp_ps(a.low, b.low, _CMP_LT_OQ)),
            _mm256_blendv_ps(no.high, yes.high, _mm256_cmp_ps(a.high, b.high, _CMP_LT_OQ))};
  }
  BATON_INLINE Avx2 to_exponent() const {
    return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(low), 23)),
            _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(high), 23))};
  }

  template <int kHalf>
  BATON_INLINE static void expand(const uint8_t* lows, const uint8_t* codes, const uint8_t* table,
                                  uint8_t* to) {
    BATON_UNROLL
    for (int64_t i = 0; i < 2; ++i) {
      const auto [first, second] = restore<kHalf>(lows + 32 * i, codes + 32 * i, load_table(table));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to) + i, first);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to) + i + 2, second);
    }
  }

  /// Adds the products of x[0..4) with what expand would give, which never leaves the registers.
  template <int kHalf>
  BATON_INLINE void add_expanded(const float* x, const uint8_t* lows, const uint8_t* codes,
                                 const uint8_t* table) {
    low = add_pairs(low, x, restore<kHalf>(lows, codes, load_table(table)));
    high = add_pairs(high, x, restore<kHalf>(lows + 32, codes + 32, load_table(table)));
  }

  /// A load that the compiler neither repeats nor shares with another, which would spill a sum to hold it.
  BATON_INLINE static __m256i load_apart(const void* from) {
    __m256i bytes;
    asm("vmovdqu %1, %0" : "=x"(bytes) : "m"(*static_cast<const __m256i_u*>(from)));
    return bytes;
  }

  /// Loaded again each time, for the same reason.
  BATON_INLINE static __m256i load_table(const uint8_t* table) {
    __m256i highs;
    asm volatile("vbroadcasti128 %1, %0" : "=x"(highs) : "m"(*reinterpret_cast<const __m128i_u*>(table)));
    return highs;
  }

  /// Eight lanes of two pair groups.
  struct Pairs {
    __m256i first, second;
  };

  template <int kHalf>
  BATON_INLINE static Pairs restore(const uint8_t* lows, const uint8_t* codes, __m256i highs) {
    const __m256i nibbles = kHalf == 0 ? _mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes))
                                       : _mm256_srli_epi16(load_apart(codes), 4);
    const __m256i high = _mm256_shuffle_epi8(highs, nibbles & _mm256_set1_epi8(15)), low = load_apart(lows);
    return {_mm256_unpacklo_epi8(low, high), _mm256_unpackhi_epi8(low, high)};
  }

  BATON_INLINE static __m256 add_pairs(__m256 sum, const float* x, Pairs pairs) {
    add_product(sum, x[0], _mm256_slli_epi32(pairs.first, 16));
    add_product(sum, x[1], upper_halves(pairs.first));
    add_product(sum, x[2], _mm256_slli_epi32(pairs.second, 16));
    add_product(sum, x[3], upper_halves(pairs.second));
    return sum;
  }

  BATON_INLINE static void add_product(__m256& sum, float a, __m256i b) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(_mm256_set1_ps(a)), "x"(b));
  }

  /// The mask stays in memory.
  BATON_INLINE static __m256i upper_halves(__m256i pairs) {
    static constexpr __v8si kMask = __v8si{} - 0x10000;
    asm("vpand %1, %0, %0" : "+x"(pairs) : "m"(kMask));
    return pairs;
  }

  BATON_INLINE static __m256 upper_halves(const BFloat16* from) {
    const __m256i pairs = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    return _mm256_castsi256_ps(_mm256_and_si256(pairs, _mm256_set1_epi32(-0x10000)));
  }
};

}  // namespace baton::cpu

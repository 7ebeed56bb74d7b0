// The line of bytes_portable.h, in two AVX2 registers. Include it inside BATON_BEGIN_TARGET.
#pragma once

#include <immintrin.h>

#include "kernels/cpu/target.h"

namespace baton::cpu::integer {

struct Avx2Bytes {
  static constexpr int kFloats = 8, kRows = 4, kSums = 4, kOffset = 128;
  static constexpr bool kSpills = true;

  __m256i low, high;

  BATON_INLINE static Avx2Bytes load(const void* from) {
    const auto* halves = static_cast<const __m256i*>(from);
    return {_mm256_loadu_si256(halves), _mm256_loadu_si256(halves + 1)};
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
    return {_mm256_sign_epi8(low, as_sign(signs.low, bit)), _mm256_sign_epi8(high, as_sign(signs.high, bit))};
  }

  /// In each lane of four bytes.
  BATON_INLINE Avx2Bytes shifted_right(int bits) const {
    const __m256i shift = _mm256_set1_epi32(bits);
    return {_mm256_srlv_epi32(low, shift), _mm256_srlv_epi32(high, shift)};
  }
  BATON_INLINE uint32_t nonzero_lanes() const {
    return (_mm256_movemask_ps(_mm256_castsi256_ps(zero_lanes(low))) |
            _mm256_movemask_ps(_mm256_castsi256_ps(zero_lanes(high))) << 8) ^
           0xFFFF;
  }

  /// Takes out the second level of each pair whose products might not fit 16 bits.
  BATON_INLINE Avx2Bytes take_from_large_pairs() { return take({large_pairs(low), large_pairs(high)}); }
  /// After that, takes out each odd lane whose pairs might not fit together with those of the lane before.
  BATON_INLINE Avx2Bytes take_from_large_fours() { return take({large_fours(low), large_fours(high)}); }

  /// The products are in assembly, so that the compiler keeps their order and the sums stay in registers.
  struct Sums {
    using Four = std::array<int8_t, 4>;

    __m256i low, high;

    BATON_INLINE static Sums zero() { return {_mm256_setzero_si256(), _mm256_setzero_si256()}; }
    BATON_INLINE static Sums load(const int32_t* from) {
      const Avx2Bytes line = Avx2Bytes::load(from);
      return {line.low, line.high};
    }
    /// A line by four inputs, whose pairs are not large.
    BATON_INLINE void add_products(const int8_t* four, Avx2Bytes weights) {
      __m256i a, b;  // NOLINT(cppcoreguidelines-init-variables)
      asm volatile(
          "vpbroadcastd %[x], %[b]\n"
          "vpmaddubsw %[b], %[line_low], %[a]\n vpmaddubsw %[b], %[line_high], %[b]\n"
          "vpmaddwd %[ones], %[a], %[a]\n vpmaddwd %[ones], %[b], %[b]\n"
          "vpaddd %[a], %[low], %[low]\n vpaddd %[b], %[high], %[high]"
          : [low] "+x"(low), [high] "+x"(high), [a] "=&x"(a), [b] "=&x"(b)
          : [x] "m"(*reinterpret_cast<const Four*>(four)), [ones] "x"(_mm256_set1_epi16(1)),
            [line_low] "x"(weights.low), [line_high] "x"(weights.high));
    }
    /// Two lines by eight inputs, of which nothing is left to take. Four rows leave no register for the ones.
    BATON_INLINE void add_products(const int8_t* eight, Avx2Bytes even, Avx2Bytes odd) {
      alignas(32) static constexpr std::array<int16_t, 16> kOnes{1, 1, 1, 1, 1, 1, 1, 1,
                                                                 1, 1, 1, 1, 1, 1, 1, 1};
      const auto* x = reinterpret_cast<const Four*>(eight);
      __m256i a, b, c, d;  // NOLINT(cppcoreguidelines-init-variables)
      asm volatile(
          "vpbroadcastd %[first], %[c]\n vpbroadcastd %[second], %[d]\n"
          "vpmaddubsw %[c], %[even_low], %[a]\n vpmaddubsw %[d], %[odd_low], %[b]\n"
          "vpmaddubsw %[c], %[even_high], %[c]\n vpmaddubsw %[d], %[odd_high], %[d]\n"
          "vpaddw %[b], %[a], %[a]\n vpaddw %[d], %[c], %[c]\n"
          "vpmaddwd %[ones], %[a], %[a]\n vpmaddwd %[ones], %[c], %[c]\n"
          "vpaddd %[a], %[low], %[low]\n vpaddd %[c], %[high], %[high]"
          : [low] "+x"(low), [high] "+x"(high), [a] "=&x"(a), [b] "=&x"(b), [c] "=&x"(c), [d] "=&x"(d)
          : [first] "m"(x[0]), [second] "m"(x[1]), [ones] "m"(kOnes), [even_low] "x"(even.low),
            [even_high] "x"(even.high), [odd_low] "x"(odd.low), [odd_high] "x"(odd.high));
    }
    BATON_INLINE void add_levels(Avx2Bytes x) {
      low = _mm256_add_epi32(low, _mm256_madd_epi16(pair_sums(x.low), _mm256_set1_epi16(1)));
      high = _mm256_add_epi32(high, _mm256_madd_epi16(pair_sums(x.high), _mm256_set1_epi16(1)));
    }
    BATON_INLINE void store(int32_t* to) const { Avx2Bytes{low, high}.store(to); }
  };

  template <class V>
  BATON_INLINE static V floats(const int32_t* sums, int32_t excess) {
    const Avx2Bytes line = load(sums);
    return {_mm256_cvtepi32_ps(_mm256_sub_epi32(line.low, _mm256_set1_epi32(excess))),
            _mm256_cvtepi32_ps(_mm256_sub_epi32(line.high, _mm256_set1_epi32(excess)))};
  }

 private:
  /// Never zero. Seven of the bits share the step that sees to it.
  BATON_INLINE static __m256i as_sign(__m256i bits, int bit) {
    const __m256i one = _mm256_set1_epi8(1);
    return bit == 0 ? _mm256_slli_epi32(bits, 7) | one : _mm256_slli_epi32(bits | one, 7 - bit);
  }
  BATON_INLINE static __m256i pair_sums(__m256i x) { return _mm256_maddubs_epi16(_mm256_set1_epi8(1), x); }
  BATON_INLINE static __m256i zero_lanes(__m256i x) { return _mm256_cmpeq_epi32(x, _mm256_setzero_si256()); }
  /// Adds each even lane's words to the next lane's.
  BATON_INLINE static __m256i four_sums(__m256i x) {
    return _mm256_add_epi16(pair_sums(x), _mm256_slli_epi64(pair_sums(x), 32));
  }
  BATON_INLINE static __m256i large_pairs(__m256i x) {
    return _mm256_slli_epi16(_mm256_cmpgt_epi16(_mm256_abs_epi16(pair_sums(x)), _mm256_set1_epi16(128)), 8);
  }
  BATON_INLINE static __m256i large_fours(__m256i x) {
    // Twice the larger of the positive levels' sum and the negative ones'. An even lane's is small already.
    const __m256i twice = _mm256_add_epi16(four_sums(_mm256_abs_epi8(x)), _mm256_abs_epi16(four_sums(x)));
    return ~zero_lanes(_mm256_cmpgt_epi16(twice, _mm256_set1_epi16(256)));
  }
  BATON_INLINE Avx2Bytes take(Avx2Bytes mask) {
    const Avx2Bytes taken{low & mask.low, high & mask.high};
    *this = {low ^ taken.low, high ^ taken.high};
    return taken;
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

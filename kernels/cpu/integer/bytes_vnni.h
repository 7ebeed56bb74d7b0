// The line of bytes_portable.h, in one AVX-512 register, with VNNI. Include it inside BATON_BEGIN_TARGET.
#pragma once

#include <immintrin.h>

#include "kernels/cpu/target.h"

namespace baton::cpu::integer {

// Of internal linkage, since it differs between the instruction sets that include it.
namespace {  // NOLINT(google-build-namespaces,cert-dcl59-cpp)

struct VnniBytes {
  static constexpr int kFloats = 16, kRows = 8, kSums = 16, kOffset = 128;
  static constexpr bool kSpills = false;

  __m512i bytes;

  BATON_INLINE static VnniBytes load(const void* from) { return {_mm512_loadu_si512(from)}; }
  BATON_INLINE static VnniBytes broadcast(const int8_t* four) {
    int32_t word = 0;
    std::memcpy(&word, four, sizeof word);
    return {_mm512_set1_epi32(word)};
  }
  BATON_INLINE static VnniBytes rounded(const float* values, float factor) {
    __m512i words[4];
    BATON_UNROLL
    for (int64_t i = 0; i < 4; ++i) words[i] = _mm512_cvtps_epi32(_mm512_loadu_ps(values + 16 * i) * factor);
    const __m512i mixed =
        _mm512_packs_epi16(_mm512_packs_epi32(words[0], words[1]), _mm512_packs_epi32(words[2], words[3]));
    return {_mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
                                     mixed)};
  }
  BATON_INLINE void store(void* to) const { _mm512_storeu_si512(to, bytes); }

  template <int kHalf>
  BATON_INLINE VnniBytes look_up(const int8_t* table) const {
    const __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
    const __m512i indices = kHalf == 0 ? bytes : _mm512_srli_epi16(bytes, 4);
#ifdef BATON_TILES  // those machines have VBMI, and the table repeats, so the higher bits do not matter
    return {_mm512_permutexvar_epi8(indices, entries)};
#else
    return {_mm512_shuffle_epi8(entries, indices & _mm512_set1_epi8(15))};
#endif
  }
  BATON_INLINE VnniBytes negated_where(VnniBytes signs, int bit) const {
    static constexpr uint32_t kBits[] = {0x01010101, 0x02020202, 0x04040404, 0x08080808,
                                         0x10101010, 0x20202020, 0x40404040, 0x80808080};
    const __mmask64 negative = _mm512_test_epi8_mask(signs.bytes, _mm512_set1_epi32(kBits[bit]));
    return {_mm512_mask_sub_epi8(bytes, negative, _mm512_setzero_si512(), bytes)};
  }
  BATON_INLINE VnniBytes offset() const { return {bytes ^ _mm512_set1_epi8(-128)}; }

  struct Sums {
    __m512i lanes;

    BATON_INLINE static Sums zero() { return {_mm512_setzero_si512()}; }
    BATON_INLINE void add_products(VnniBytes x, VnniBytes weights) {
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(lanes) : "v"(weights.bytes), "v"(x.bytes));
    }
    BATON_INLINE void add_levels(VnniBytes x) { add_products(x, {_mm512_set1_epi8(1)}); }
    BATON_INLINE void store(int32_t* to) const { _mm512_storeu_si512(to, lanes); }
  };

  template <class V>
  BATON_INLINE static V floats(const int32_t* sums, int32_t excess) {
    return {_mm512_cvtepi32_ps(_mm512_sub_epi32(_mm512_loadu_si512(sums), _mm512_set1_epi32(excess)))};
  }
};

}  // namespace
}  // namespace baton::cpu::integer

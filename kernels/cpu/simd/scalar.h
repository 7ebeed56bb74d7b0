// The vector type that the kernels are written over, as plain loops. This is its definition: each
// instruction set's version must give these bits.
//
// A vector has 16 lanes on every machine, so sums across lanes are the same everywhere.
#pragma once

#include "kernels/cpu/target.h"

namespace baton::cpu {

/// `kFused`: whether fma rounds once. `kRegisterCount`: the vectors that the modelled machine can hold.
/// `kDot`: whether it has the bfloat16 dot instruction.
template <bool kFused, int kRegisterCount, bool kDot>
struct Scalar {
  static constexpr int kRegisters = kRegisterCount;
  static constexpr bool kBf16Dot = kDot;
  static constexpr bool kByteShuffle = false;  // whether expand is fast

  std::array<float, kLanes> lanes;

  template <class Function>
  BATON_INLINE static Scalar each(Function function) {
    Scalar result;
    for (int i = 0; i < kLanes; ++i) result.lanes[i] = function(i);
    return result;
  }

  static Scalar all(float value) {
    return each([&](int) { return value; });
  }
  static Scalar load(const float* from) {
    return each([&](int i) { return from[i]; });
  }
  /// One of the two vectors of a pair group.
  template <int kHalf, class T>
  static Scalar load_half(const T* group) {
    return each([&](int i) -> float {
      const T element = group[pair_index<T>(i, kHalf)];
      if constexpr (std::is_same_v<T, int8_t>) {
        return element;
      } else {
        return widen(element);
      }
    });
  }
  void store(float* to) const { std::ranges::copy(lanes, to); }
  /// Lane i takes lane i ^ kDistance, for 1, 2, 4 or 8.
  template <int kDistance>
  Scalar swapped() const {
    return each([&](int i) { return lanes[i ^ kDistance]; });
  }

  // Only a machine with tiles needs the next three.
  /// A pair group, from vectors that bfloat16 holds exactly.
  static void store_pairs(Scalar first, Scalar second, BFloat16* group) {
    for (int i = 0; i < kPairGroup; ++i)
      group[i].bits = std::bit_cast<uint32_t>((i % 2 == 0 ? first : second).lanes[i / 2]) >> 16;
  }
  /// x - floor(x), rounded down; zero for an infinity.
  Scalar fraction() const {
    return each([&](int i) {
      const float x = lanes[i], whole = std::floor(x), rest = x - whole;
      return std::isinf(x) ? 0 : rest + whole > x ? std::nextafter(rest, 0.0F) : rest;
    });
  }
  /// Times 2^floor(times).
  Scalar doubled(Scalar times) const {
    return each([&](int i) {
      const float n = times.lanes[i];
      return std::isnan(n)
                 ? n
                 : std::ldexp(lanes[i], static_cast<int>(std::clamp(std::floor(n), -999.0F, 999.0F)));
    });
  }

  Scalar operator+(Scalar b) const {
    return each([&](int i) { return lanes[i] + b.lanes[i]; });
  }
  Scalar operator-(Scalar b) const {
    return each([&](int i) { return lanes[i] - b.lanes[i]; });
  }
  Scalar operator*(Scalar b) const {
    return each([&](int i) { return lanes[i] * b.lanes[i]; });
  }
  Scalar operator/(Scalar b) const {
    return each([&](int i) { return lanes[i] / b.lanes[i]; });
  }
  static Scalar fma(Scalar a, Scalar b, Scalar c) {
    return each([&](int i) {
      return kFused ? std::fma(a.lanes[i], b.lanes[i], c.lanes[i]) : a.lanes[i] * b.lanes[i] + c.lanes[i];
    });
  }
  /// The same, in place, for an `a` that all() made. The instruction sets spell it out, since a compiler that
  /// is free to reorder a full tile of these runs out of registers.
  void add_product(Scalar a, Scalar b) { *this = fma(a, b, *this); }
  /// b where either is NaN.
  static Scalar max(Scalar a, Scalar b) {
    return each([&](int i) { return a.lanes[i] > b.lanes[i] ? a.lanes[i] : b.lanes[i]; });
  }
  /// a < b ? yes : no.
  static Scalar if_less(Scalar a, Scalar b, Scalar yes, Scalar no) {
    return each([&](int i) { return a.lanes[i] < b.lanes[i] ? yes.lanes[i] : no.lanes[i]; });
  }
  /// Moves the lowest bits of each lane into its exponent field.
  Scalar to_exponent() const {
    return each([&](int i) { return std::bit_cast<float>(std::bit_cast<uint32_t>(lanes[i]) << 23); });
  }

  /// Restores 64 bfloat16 weights, one half of a unit of a compact panel (dense/panels.h), from a line of
  /// their low bytes and the unit's line of codes.
  template <int kHalf>
  static void expand(const uint8_t* lows, const uint8_t* codes, const uint8_t* table, uint8_t* to) {
    for (int weight = 0; weight < 64; ++weight) {
      const int byte = (weight & 24) * 2 + (weight & 32) / 4 + (weight & 7);
      *to++ = lows[byte];
      *to++ = table[kHalf == 0 ? codes[byte] & 15 : codes[byte] >> 4];
    }
  }

  /// Rounds to the nearest bfloat16, with subnormals taken as zero. Only with `kDot`.
  static void store_rounded(Scalar first, Scalar second, BFloat16* to) {
    for (int i = 0; i < kPairGroup; ++i)
      to[i] = narrow<BFloat16>(flush((i < kLanes ? first : second).lanes[i % kLanes]));
  }

  static float flush(float value) {
    return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
  }

  /// sum + the dot product of x[0..2) with each lane's pair, as vdpbf16ps: the second of the pair first,
  /// each step fused, and subnormals taken as zero.
  static Scalar dot(const BFloat16* x, const BFloat16* group, Scalar sum) {
    return each([&](int i) {
      float lane = flush(sum.lanes[i]);
      for (const int half : {1, 0}) {
        lane = flush(std::fma(flush(widen(x[half])), flush(widen(group[2 * i + half])), lane));
      }
      return lane;
    });
  }
};

#ifdef __FP_FAST_FMAF
using Portable = Scalar<true, 8, false>;
#else
using Portable = Scalar<false, 4, false>;
#endif

}  // namespace baton::cpu

// Turns one column of a line into floats: 16 codes, each divided by input_factor.
#pragma once

#include "kernels/cpu/grouped/layout.h"
#include "kernels/cpu/target.h"
#include "kernels/hadamard.h"

namespace baton::cpu::grouped {

#ifdef __x86_64__
template <class V>
inline constexpr int kRegisterLanes = !V::kByteShuffle      ? 4
                                      : V::kRegisters >= 32 ? 16
                                                            : 8;
#else
template <class V>
inline constexpr int kRegisterLanes = 4;
#endif

template <class V, WeightFormat kFormat>
struct Codes {
  static constexpr int kColumns = line_columns(kFormat);
  static constexpr int64_t kBytes = kLineBytes;

  BATON_INLINE static V load(const std::byte* line, int column) {
    if constexpr (kFormat == WeightFormat::kGroupFp8) {
      return floats(line, column);
    } else {
      return integers(line, column);
    }
  }

 private:
  BATON_INLINE static V integers(const std::byte* line, int column) {
    constexpr int kWidth = kRegisterLanes<V>, kBits = 32 / kColumns;
    float lanes[kLanes];
    BATON_UNROLL
    for (int i = 0; i < kLanes; i += kWidth) {
      Lanes<uint32_t, kWidth> words;
      std::memcpy(&words, line + i * sizeof(uint32_t), sizeof words);
      // The last code would reach the sign.
      words = column == kColumns - 1 ? words >> (32 - kBits) : words & ((1U << kBits) - 1) << column * kBits;
      const auto values =
          __builtin_convertvector(reinterpret_cast<Lanes<int32_t, kWidth>>(words), Lanes<float, kWidth>);
      std::memcpy(lanes + i, &values, sizeof values);
    }
    return V::load(lanes);
  }

  // By way of float16, whose subnormals cost no time, unlike those of float.
  BATON_INLINE static V floats(const std::byte* line, int column) {
    constexpr int kWidth = std::min(kLanes, 2 * kRegisterLanes<V>);
    Float16 halves[kLanes];
    BATON_UNROLL
    for (int i = 0; i < kLanes; i += kWidth) {
      Lanes<uint16_t, kWidth> words;
      std::memcpy(&words, line + (column % 2 * kLanes + i) * sizeof(uint16_t), sizeof words);
      if (column >= 2) words <<= 8;
      const auto bits = reinterpret_cast<Lanes<int16_t, kWidth>>(words) >> 1 & static_cast<int16_t>(0xBF80);
      std::memcpy(halves + i, &bits, sizeof bits);
    }
    return V::template load_half<0>(halves);
  }
};

/// The same floats, made once for many rows.
template <class V>
struct Unpacked {
  static constexpr int kColumns = 4;
  static constexpr int64_t kBytes = sizeof(float) * kColumns * kLanes;

  BATON_INLINE static V load(const std::byte* line, int column) {
    return V::load(reinterpret_cast<const float*>(line) + int64_t{column} * kLanes);
  }

  /// Takes some columns of both panels.
  template <class From>
  BATON_INLINE static void unpack(const std::byte* __restrict lines, int columns, float* __restrict to) {
    for (int first = 0; first < columns; first += From::kColumns) {
      BATON_UNROLL
      for (int64_t panel = 0; panel < 2; ++panel, lines += From::kBytes) {
        BATON_UNROLL
        for (int c = 0; c < From::kColumns; ++c)
          From::load(lines, c).store(to + ((int64_t{c} / kColumns * 2 + panel) * kColumns + c % kColumns) *
                                              kLanes);
      }
      to += int64_t{From::kColumns} * kPairLanes;
    }
  }
};

}  // namespace baton::cpu::grouped

// A line of 64 signed bytes, as plain loops. This is the definition of each instruction set's version.
#pragma once

#include "kernels/cpu/target.h"

namespace baton::cpu::integer {

struct PortableBytes {
  static constexpr int kFloats = 4;       // in a register
  static constexpr int kRows = 2;         // that are multiplied at once, at most
  static constexpr int kSums = 2;         // that fit in registers
  static constexpr int kOffset = 0;       // what the dot instruction needs added to the weights
  static constexpr bool kSpills = false;  // whether it needs spills_inl.h, and has what that calls

  // A version with an offset also has Sums::add_levels(line) and, beside tiles, offset(), which adds it.

  std::array<int8_t, 64> bytes;

  static PortableBytes load(const void* from) {
    PortableBytes line;
    std::memcpy(&line, from, sizeof line);
    return line;
  }
  static PortableBytes broadcast(const int8_t* four) {
    PortableBytes line;
    for (int i = 0; i < 64; i += 4) std::memcpy(&line.bytes[i], four, 4);
    return line;
  }
  /// 64 values times `factor`, rounded to the nearest, ties to even. They must fit, or the result is any
  /// byte.
  static PortableBytes rounded(const float* values, float factor) {
    PortableBytes line;
    for (int i = 0; i < 64; ++i) line.bytes[i] = std::bit_cast<int32_t>(values[i] * factor + 0x1.8p23F);
    return line;
  }
  void store(void* to) const { std::memcpy(to, &bytes, sizeof bytes); }

  /// The entry of a table of 16 for the low or the high nibble of each byte.
  template <int kHalf>
  PortableBytes look_up(const int8_t* table) const {
    PortableBytes line;
    for (int i = 0; i < 64; ++i) line.bytes[i] = table[bytes[i] >> 4 * kHalf & 15];
    return line;
  }
  PortableBytes negated_where(PortableBytes signs, int bit) const {
    for (int i = 0; i < 64; ++i) signs.bytes[i] = (signs.bytes[i] >> bit & 1) != 0 ? -bytes[i] : bytes[i];
    return signs;
  }

  struct Sums {
    std::array<int32_t, 16> lanes;

    static Sums zero() { return {}; }
    /// Each lane gains the products of its four bytes. `x` is a broadcast, and no level is -128.
    void add_products(const PortableBytes& x, const PortableBytes& weights) {
      for (int i = 0; i < 64; ++i) lanes[i / 4] += x.bytes[i] * weights.bytes[i];
    }
    void store(int32_t* to) const { std::ranges::copy(lanes, to); }
  };

  /// 16 sums, less `excess`, in the vector type of floats.
  template <class V>
  static V floats(const int32_t* sums, int32_t excess) {
    float values[16];
    for (int i = 0; i < 16; ++i) values[i] = static_cast<float>(sums[i] - excess);
    return V::load(values);
  }
};

}  // namespace baton::cpu::integer

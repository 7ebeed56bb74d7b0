// kernels/cpu/simd/amx.h in plain C++, for machines without tiles. Its bits are the hardware's, except a
// NaN's.
#pragma once

#include "kernels/cpu/target.h"

namespace baton::cpu {

struct TileModel {
  static void ready() {}

  template <int kTile>
  static void zero() {
    tile(kTile) = {};
  }
  template <int kTile>
  static void load(const void* from, int64_t stride) {
    for (int r = 0; r < 16; ++r)
      std::memcpy(&tile(kTile)[r], static_cast<const char*>(from) + r * stride, 64);
  }
  template <int kTile>
  static void stream(const void* from, int64_t stride) {
    load<kTile>(from, stride);
  }
  template <int kTile>
  static void store(void* to, int64_t stride) {
    for (int r = 0; r < 16; ++r) std::memcpy(static_cast<char*>(to) + r * stride, &tile(kTile)[r], 64);
  }

  template <int kSums, int kLeft, int kRight>
  static void dot_bf16() {
    add_bf16(tile(kSums), tile(kLeft), tile(kRight));
  }
  template <int kSums, int kLeft, int kRight>
  static void dot_int8() {
    add_int8(tile(kSums), tile(kLeft), tile(kRight));
  }

 private:
  using Tile = std::array<std::array<uint32_t, 16>, 16>;

  static Tile& tile(int index) {
    static thread_local std::array<Tile, 8> tiles;
    return tiles[index];
  }

  static float flushed(float value) {
    return std::abs(value) < std::numeric_limits<float>::min() ? std::copysign(0.0F, value) : value;
  }

  // The first and the second elements of the pairs are summed apart.
  static void add_bf16(Tile& sums, const Tile& left, const Tile& right) {
    const auto half = [](uint32_t pair, int i) {
      return flushed(std::bit_cast<float>(i == 0 ? pair << 16 : pair & 0xFFFF0000));
    };
    for (int r = 0; r < 16; ++r) {
      for (int c = 0; c < 16; ++c) {
        float parts[2] = {};
        for (int k = 0; k < 16; ++k) {
          for (int i = 0; i < 2; ++i)
            parts[i] = flushed(std::fma(half(left[r][k], i), half(right[k][c], i), parts[i]));
        }
        const float before = flushed(std::bit_cast<float>(sums[r][c]));
        sums[r][c] = std::bit_cast<uint32_t>(flushed(before + flushed(parts[0] + parts[1])));
      }
    }
  }

  static void add_int8(Tile& sums, const Tile& left, const Tile& right) {
    for (int r = 0; r < 16; ++r) {
      for (int k = 0; k < 16; ++k) {
        for (int c = 0; c < 16; ++c) {
          for (int shift = 0; shift < 32; shift += 8)
            sums[r][c] +=
                static_cast<int8_t>(left[r][k] >> shift) * static_cast<int8_t>(right[k][c] >> shift);
        }
      }
    }
  }
};

}  // namespace baton::cpu

// The Walsh-Hadamard transform of 64 values, in vectors of any width. It only adds and subtracts, in a fixed
// order, so every width gives the same bits. Doing it twice multiplies by 64.
#pragma once

#include <cstddef>
#include <cstring>
#include <utility>

namespace baton {

inline constexpr int kHadamardSize = 64;

#ifndef __CUDACC__  // nvcc does not know these vectors; kernels/cuda/hadamard.cuh is for it
template <class T, int kWidth>
using Lanes [[gnu::vector_size(kWidth * sizeof(T))]] = T;

template <int kWidth>
struct HadamardBlock {
  static constexpr int kParts = kHadamardSize / kWidth;
  using Part = Lanes<float, kWidth>;

  Part parts[kParts];

  [[gnu::always_inline]] void load(const float* values, const float* factors) {
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < kParts; ++i) {
      Part value, factor;
      std::memcpy(&value, values + i * kWidth, sizeof value);
      std::memcpy(&factor, factors + i * kWidth, sizeof factor);
      parts[i] = value * factor;
    }
  }

  [[gnu::always_inline]] void store(float* to) const {
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < kParts; ++i) std::memcpy(to + i * kWidth, &parts[i], sizeof(Part));
  }

  /// Each value meets the one whose index differs in bit 0, then in bit 1, and so on.
  template <int kDistance = 1>
  [[gnu::always_inline]] void transform() {
#pragma GCC unroll 16
    for (int i = 0; i < kParts; ++i) {
      if constexpr (kDistance < kWidth) {
        mix_lanes<kDistance>(parts[i], std::make_index_sequence<kWidth>());
      } else if (const int other = i ^ kDistance / kWidth; i < other) {
        const Part sum = parts[i] + parts[other];
        parts[other] = parts[i] - parts[other];
        parts[i] = sum;
      }
    }
    if constexpr (2 * kDistance < kHadamardSize) transform<2 * kDistance>();
  }

 private:
  template <int kDistance, size_t... kLane>
  [[gnu::always_inline]] static void mix_lanes(Part& part, std::index_sequence<kLane...>) {
    part = __builtin_shufflevector(part, part, (kLane ^ kDistance)...) +
           part * Part{((kLane & kDistance) != 0 ? -1.0F : 1.0F)...};
  }
};
#endif

}  // namespace baton

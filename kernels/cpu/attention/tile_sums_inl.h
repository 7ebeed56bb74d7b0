// A product of up to 32 rows by 32 columns, summed in the tile registers.
#pragma once

#include "kernels/cpu/target.h"

namespace baton::cpu {

/// Tiles 0 and 1 hold the first 16 rows, and tiles 2 and 3 any others. What lies in a row past the last never
/// reaches another row.
template <class Tiles>
struct TileSums {
  int rows;

  BATON_INLINE void clear() const {
    Tiles::template zero<0>();
    Tiles::template zero<1>();
    if (rows <= kLanes) return;
    Tiles::template zero<2>();
    Tiles::template zero<3>();
  }

  /// Adds `left`, dense rows of the 32 inputs from `first` on, times those inputs of two panels.
  BATON_INLINE void add(int first, const BFloat16* left, const BFloat16* low, const BFloat16* high) const {
    // A load waits for its tile's last use, so spare tiles take turns.
    if (rows <= kLanes && (first & kPairGroup) != 0) return add_first_rows<5, 2, 3>(left, low, high);
    add_first_rows<4, 6, 7>(left, low, high);
    if (rows <= kLanes) return;
    Tiles::template load<5>(left + panel_size(kPairGroup), 64);
    Tiles::template dot_bf16<2, 5, 6>();
    Tiles::template dot_bf16<3, 5, 7>();
  }

  /// Writes 16 rows or 32.
  BATON_INLINE void store(float* to, int64_t stride) const {
    const int64_t bytes = stride * sizeof(float);
    Tiles::template store<0>(to, bytes);
    Tiles::template store<1>(to + kLanes, bytes);
    if (rows <= kLanes) return;
    Tiles::template store<2>(to + kLanes * stride, bytes);
    Tiles::template store<3>(to + kLanes * stride + kLanes, bytes);
  }

 private:
  template <int kLeft, int kLow, int kHigh>
  BATON_INLINE static void add_first_rows(const BFloat16* left, const BFloat16* low, const BFloat16* high) {
    Tiles::template load<kLeft>(left, 64);
    Tiles::template stream<kLow>(low, 64);
    Tiles::template dot_bf16<0, kLeft, kLow>();
    Tiles::template stream<kHigh>(high, 64);
    Tiles::template dot_bf16<1, kLeft, kHigh>();
  }
};

}  // namespace baton::cpu

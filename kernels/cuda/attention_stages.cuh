// Hands a block its tiles of keys and values, in 16 bits whatever the cache's type, while later ones are on
// their way. So all of attention's arithmetic is the same for an int8 cache.
#pragma once

#include "kernels/cuda/attention_loader.cuh"

namespace baton::cuda::attention {

/// The two bytes of `word` from `first` on, times `scale`. A byte at the end of 2^23 is that much more than
/// 2^23, which is quicker than a conversion.
template <class T>
__device__ uint32_t widen_steps(uint32_t word, int first, float scale) {
  const auto element = [&](int index) {
    return (__uint_as_float(__byte_perm(word ^ 0x80808080, 0x4B00, 0x5440 + index)) - (0x1p23F + 128)) *
           scale;
  };
  return pack_pair<T>(element(first), element(first + 1));
}

/// Warp w takes chunk w of the tile at `base`, unless KeyLoader has left that out. An element becomes its
/// step times its scale, rounded once.
template <class T, int kDim>
__device__ void widen_tile(const Int8Stage<kDim>& from, std::byte* to, int base, Range positions,
                           float key_factor) {
  constexpr int kPieces = kDim / kPiece;
  const int first_row = warp_index() * kChunk, piece = threadIdx.x % kPieces;
  if (overlap({base + first_row, base + first_row + kChunk}, positions).empty()) return;
#pragma unroll 2
  for (int first = 0; first < kChunk; first += kWarp / kPieces) {
    const int row = first_row + first + threadIdx.x % kWarp / kPieces;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const uint2 steps = from.steps[side][row][piece];
      const float scale = from.scales[side][row] * (side == 0 ? key_factor : 1);
      *reinterpret_cast<uint4*>(to + side * Stage<kDim>::kValues + swizzled<kPieces>(row, piece)) = {
          widen_steps<T>(steps.x, 0, scale), widen_steps<T>(steps.x, 2, scale),
          widen_steps<T>(steps.y, 0, scale), widen_steps<T>(steps.y, 2, scale)};
    }
  }
}

/// All of a block's threads use it together.
template <class T, int kDim, bool kInt8>
class TileStream {
  static constexpr int kStages = Stage<kDim>::kCount;
  struct alignas(16) WideStage {
    std::byte bytes[Stage<kDim>::kBytes];
  };
  struct Direct {
    WideStage arriving[kStages];
  };
  struct Widened {
    WideStage wide;
    Int8Stage<kDim> arriving[kStages];
  };

 public:
  /// In shared memory.
  using Memory = std::conditional_t<kInt8, Widened, Direct>;

  /// An int8 key is multiplied by `key_factor`.
  __device__ TileStream(Memory& memory, const KvLayer& cache, int head, const int32_t* table, Range positions,
                        float key_factor)
      : memory_(memory),
        loader_(cache, head, table, positions),
        positions_(positions),
        key_factor_(key_factor) {
#pragma unroll
    for (int index = 0; index < kAhead; ++index) loader_.load_next(arriving(index));
  }

  /// Returns the stage of the next tile, which starts at `base`. A stage is refilled once a barrier shows
  /// that nobody reads it.
  __device__ uint32_t await(int base) {
    await_copies<kAhead - 1>();
    __syncthreads();
    if constexpr (kInt8) {
      advance();
      widen_tile<T>(memory_.arriving[latest_], memory_.wide.bytes, base, positions_, key_factor_);
      __syncthreads();
      loader_.load_next(arriving(latest_));
      return shared_address(&memory_.wide);
    } else {
      loader_.load_next(arriving(latest_));
      advance();
      return arriving(latest_);
    }
  }

 private:
  static constexpr int kAhead = kInt8 ? kStages : kStages - 1;

  __device__ uint32_t arriving(int index) const {
    return shared_address(memory_.arriving) + index * static_cast<int>(sizeof memory_.arriving[0]);
  }
  __device__ void advance() { latest_ = latest_ == kStages - 1 ? 0 : latest_ + 1; }

  Memory& memory_;
  KeyLoader<kDim, kInt8> loader_;
  const Range positions_;
  const float key_factor_;
  int latest_ = kStages - 1;
};

}  // namespace baton::cuda::attention

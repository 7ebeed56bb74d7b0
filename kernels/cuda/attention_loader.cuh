// Brings one head's keys and values from the paged cache to shared memory, a tile of positions at a time.
#pragma once

#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda::attention {

constexpr int kChunk = 16;  // the positions, or the dimensions, of one product on the tensor cores
constexpr int kChunks = kKeyTile / kChunk;

/// By way of a shuffle, so that the compiler knows that all lanes have the same.
__device__ inline int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); }

/// A stage holds a tile's keys and then its values, in swizzled rows of kDim elements.
template <int kDim>
struct Stage {
  static constexpr int kCount = kDim > 64 ? 2 : 3;
  static constexpr int kRowBytes = 2 * kDim;
  static constexpr int kValues = kKeyTile * kRowBytes;
  static constexpr int kBytes = 2 * kValues;

  /// Where piece 2 step + `odd` of a row of a chunk lies. All but four sums are left to the compiler.
  static __device__ uint32_t offset(int chunk, int row, int step, int odd) {
    return swizzled<kDim / kPiece>(row, step % 4 * 2 + odd) + step / 4 * 128 + chunk * kChunk * kRowBytes;
  }
};

/// What a tile of an int8 cache arrives in: keys, and then values.
template <int kDim>
struct alignas(16) Int8Stage {
  uint2 steps[2][kKeyTile][kDim / kPiece];
  float scales[2][kKeyTile];
};

/// All of a block's threads use it together; warp w copies chunk w. Only `positions` and head_dim elements
/// are read, since the rest may be NaN. The rest of a chunk becomes zero, unless it holds none of
/// `positions`: then it is left as it was.
template <int kDim, bool kInt8>
class KeyLoader {
 public:
  __device__ KeyLoader(const KvLayer& cache, int head, const int32_t* table, Range positions)
      : cache_(cache),
        head_(head),
        table_(table),
        positions_(positions),
        chunk_begin_(positions.begin / kKeyTile * kKeyTile + warp_index() * kChunk) {
    look_up();
  }

  /// Starts one group of copies, which is empty after the last tile.
  __device__ void load_next(uint32_t stage) {
    if (!overlap({chunk_begin_, chunk_begin_ + kChunk}, positions_).empty()) {
      kInt8 ? copy_int8_chunk(stage) : copy_chunk(stage);
    }
    commit_copies();
    chunk_begin_ += kKeyTile;
    look_up();
  }

 private:
  static constexpr int kRowLanes = 8;  // they read 128 bytes in a row

  // A tile ahead of the copies, so that these do not wait for the table. Lane i has position i % kChunk.
  __device__ void look_up() {
    const int position = chunk_begin_ + threadIdx.x % kChunk;
    block_ = offset_ = 0;
    if (!positions_.contains(position)) return;
    const unsigned index = static_cast<unsigned>(position) / cache_.block_size;
    block_ = __ldg(table_ + index);
    offset_ = position - index * cache_.block_size;
  }

  __device__ void copy_chunk(uint32_t stage) const {
    const int lane = threadIdx.x % kWarp, chunk = threadIdx.x / kWarp;
    const int row_bytes = 2 * head_stride(cache_), values = cache_.block_size * row_bytes;
    const uint64_t looked_up = cache_.offset(block_, head_) + offset_ * row_bytes;
#pragma unroll
    for (int first = 0; first < kChunk; first += kWarp / kRowLanes) {
      const int row = first + lane / kRowLanes;
      const std::byte* key = cache_.data + __shfl_sync(kAllLanes, looked_up, row);
      const int elements = positions_.contains(chunk_begin_ + row) ? cache_.head_dim : 0;
#pragma unroll
      for (int first_piece = 0; first_piece < kDim / kPiece; first_piece += kRowLanes) {
        const int piece = first_piece + lane % kRowLanes;
        const int bytes = 2 * min(max(elements - piece * kPiece, 0), kPiece);
        const std::byte* from = key + (piece * kPiece < cache_.head_dim ? piece * 16 : 0);
        const uint32_t to = stage + swizzled<kDim / kPiece>(chunk * kChunk + row, piece);
        copy_async(to, from, bytes);
        copy_async(to + Stage<kDim>::kValues, from + values, bytes);
      }
    }
  }

  __device__ void copy_int8_chunk(uint32_t stage) const {
    constexpr int kLanes = kDim / 16;  // to a row
    const int lane = threadIdx.x % kWarp, first_row = threadIdx.x / kWarp * kChunk;
    const int row_bytes = int8_stride(cache_), values = cache_.block_size * row_bytes,
              column = lane % kLanes * 16;
    const uint64_t head = cache_.offset(block_, head_), looked_up = head + offset_ * row_bytes;
#pragma unroll
    for (int first = 0; first < kChunk; first += kWarp / kLanes) {
      const int row = first + lane / kLanes;
      const bool inside = column < row_bytes;
      const std::byte* from = cache_.data + __shfl_sync(kAllLanes, looked_up, row) + (inside ? column : 0);
      const int bytes = inside && positions_.contains(chunk_begin_ + row) ? 16 : 0;
      const uint32_t to = stage + (first_row + row) * kDim + column;
      copy_async(to, from, bytes);
      copy_async(to + kKeyTile * kDim, from + values, bytes);
    }
    const int side = lane / kChunk, row = lane % kChunk;
    copy_word_async(stage + offsetof(Int8Stage<kDim>, scales) + 4 * (side * kKeyTile + first_row + row),
                    cache_.data + head + int8_scales(cache_) + 4 * (side * cache_.block_size + offset_),
                    positions_.contains(chunk_begin_ + row) ? 4 : 0);
  }

  const KvLayer& cache_;
  const int head_;
  const int32_t* const table_;
  const Range positions_;
  int chunk_begin_;
  int block_, offset_;
};

}  // namespace baton::cuda::attention

// One layer of the paged KV cache, and the operations that write it.
#pragma once

#include "common/ids.h"
#include "kernels/tensor.h"

namespace baton {

/// [blocks][heads] pieces of `head_bytes`. Each holds the keys and values of one head for the `block_size`
/// tokens of one block, in the device's own layout. In int8, one token's key of one head has a scale of its
/// own, as has its value, and the scales lie in the same piece.
struct KvLayer {
  std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  int blocks = 0, block_size = 0;
  int heads = 0, head_dim = 0;
  int window = 0;         // how many positions a query sees, its own included; 0: all
  size_t head_bytes = 0;  // Device::kv_head_bytes

  constexpr size_t block_bytes() const { return heads * head_bytes; }
  constexpr size_t offset(int64_t block, int head) const { return block * block_bytes() + head * head_bytes; }
};

// An int8 head holds to_int8(element / scale), where scale is int8_scale of the head's largest magnitude, or
// NaN if an element is not finite.
constexpr float int8_scale(float largest) { return largest > 0x1p-100F ? largest / 127 : 0x1p-100F; }
/// To the nearest, ties to even.
constexpr int8_t to_int8(float steps) {
  return static_cast<int8_t>(std::bit_cast<uint32_t>(steps + 0x1.8p23F));
}

/// One large channel of a key would leave the others few of the 255 steps. So with an int8 cache, each run of
/// this many elements of a key is first multiplied by the Hadamard matrix, whose entry (i, j) is -1 where i &
/// j has an odd number of bits and 1 elsewhere. So is a query, and divided by the size: their product stays.
constexpr int hadamard_size(int head_dim) { return head_dim & -head_dim; }

/// For each row: RMS-normalises each query and key head (if there are weights), rotates them, applies the
/// Hadamard matrix if the cache is int8, and stores the keys and values, rounded to the cache's type. The
/// queries are updated in place; the key columns of qkv are left undefined.
/// Shapes:   qkv is [rows, (query heads + 2 cache.heads) head_dim]: queries, keys, values. rotations is
///           float32 [rows, head_dim]: cosines, then sines; element i turns with i + head_dim / 2. The norms
///           are absent or float32 [1, head_dim]. slots is int32 [1, rows]: block * block_size + offset, or
///           negative for a row that only pads a batch, and stores nothing.
/// Numerics: a head's result depends on that head and its rotation alone.
struct RopeAndStore {
  Tensor qkv, rotations;
  Tensor query_norm, key_norm;
  float epsilon = 0;
  Tensor slots;
  KvLayer cache;
};

/// Makes block `to` a copy of block `from`.
struct CopyBlock {
  KvLayer cache;
  BlockId from{}, to{};
};

}  // namespace baton

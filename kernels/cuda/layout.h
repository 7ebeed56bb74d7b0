// How weights and the KV cache lie in a GPU's memory. Both are in rows of whole 16-byte pieces whose
// padding stays zero. quantized_layout.h has the integer weights.
#pragma once

#include "kernels/kv_cache.h"
#include "kernels/matmul.h"

namespace baton::cuda {

constexpr int kPiece = 8;  // elements in 16 bytes

/// A matrix is row-major, as cuBLAS reads it. In a gated one, row 2 i is output i and row 2 i + 1 its gate,
/// so that one thread of a tensor-core tile ends up with both.
constexpr int stored_rows(const PackedMatrix& matrix) { return matrix.outputs * (matrix.gated ? 2 : 1); }
constexpr int64_t row_stride(const PackedMatrix& matrix) { return round_up(matrix.inputs, kPiece); }

/// One head of one block is [block_size][head_stride] keys, and then as many values.
constexpr int head_stride(const KvLayer& layer) { return round_up(layer.head_dim, kPiece); }
/// In int8 they are [block_size][int8_stride] steps. The keys' float scales follow, and then the values'.
constexpr int int8_stride(const KvLayer& layer) { return round_up(layer.head_dim, 16); }
constexpr int int8_scales(const KvLayer& layer) { return 2 * layer.block_size * int8_stride(layer); }
constexpr int int8_head_bytes(const KvLayer& layer) {
  return round_up<int>(int8_scales(layer) + sizeof(float) * 2 * layer.block_size, 16);
}
/// Their name, which is the same on every GPU.
constexpr const char* kKvLayout = "cuda rows of 8";

}  // namespace baton::cuda

// Our own matrix product, which defines the bits of Matmul on a GPU.
//
// An output has one float accumulator, to which mma adds 16 inputs at a time, in order. For a 16-bit `out`
// the sum is then rounded to that type, as a library would return it. Biases and the gate are applied to it
// in float, and the result is rounded again.
#pragma once

#include "kernels/cuda/gemm_tiles.h"
#include "kernels/cuda/row_groups.h"
#include "kernels/cuda/stream.h"

namespace baton::cuda {

/// Raise it when the bits or the speed change: choices between this and cuBLASLt are kept under it.
constexpr int kGemmRevision = 2;

/// Every tile gives the same bits. An x whose rows are not aligned to 16 bytes passes through the scratch.
void run_gemm(Stream& stream, const Matmul& op, const RowGroups& groups = {});

/// Makes op.out from `sums`, the bare product with the stored rows, exactly as run_gemm would.
/// Shapes: sums is [rows, stored rows], of out's type, in rows aligned to 16 bytes. Without a gate it may be
/// out.
void finish_sums(const Stream& stream, const Tensor& sums, const Matmul& op);

/// Whether every row starts on a multiple of 16 bytes.
inline bool in_whole_pieces(const Tensor& tensor) {
  return (reinterpret_cast<uintptr_t>(tensor.data) | tensor.stride * size_of(tensor.dtype)) % 16 == 0;
}

/// A tensor of the device and type of `like` at `data`, with each row padded to a multiple of 16 bytes.
inline Tensor padded_like(const Tensor& like, std::byte* data, int rows, int cols) {
  return {like.device, data, like.dtype, rows, cols, round_up(cols, kPiece)};
}

inline size_t pitch_of(const Tensor& tensor) { return tensor.stride * size_of(tensor.dtype); }

/// The same product for some of its rows.
inline Matmul slice_rows(Matmul op, Range rows, const RowGroups& groups = {}) {
  if (groups.sources == nullptr) op.x = op.x.slice_rows(rows);
  op.out = op.out.slice_rows(rows);
  return op;
}

}  // namespace baton::cuda

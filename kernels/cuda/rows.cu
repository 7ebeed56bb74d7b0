// Embed and GatherRows: one copy of chosen rows, in the widest words that their addresses allow.
#include <algorithm>
#include <bit>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/layout.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/quantized.h"
#include "kernels/rows.h"

namespace baton::cuda {
namespace {

constexpr unsigned kThreads = 256, kMostBlocksAcross = 1024;

// A block's x runs along a row and its y over rows, so that narrow rows share a block.
template <class Word>
__global__ void __launch_bounds__(kThreads)
    copy_rows(const Region from, const int32_t* indices, int first_index, const Region to) {
  const size_t row = size_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= to.rows) return;
  const size_t source = indices != nullptr ? int64_t{indices[row]} - first_index : row;
  if (source >= from.rows) return;  // a negative one too
  const auto* in = reinterpret_cast<const Word*>(from.data + source * from.pitch);
  auto* out = reinterpret_cast<Word*>(to.data + row * to.pitch);
  const size_t words = to.row_bytes / sizeof(Word);
#pragma unroll 1
  for (size_t i = blockIdx.y * blockDim.x + threadIdx.x; i < words; i += gridDim.y * blockDim.x)
    out[i] = in[i];
}

template <class Word>
void copy_in_words(const Stream& stream, const Region& from, const Tensor& indices, int first_index,
                   const Region& to) {
  const unsigned words = to.row_bytes / sizeof(Word), rows = to.rows;
  const unsigned across = std::min(std::bit_ceil(words), kThreads),
                 down = std::min(std::bit_ceil(rows), kThreads / across);
  launch(stream, copy_rows<Word>,
         {.grid = {ceil_div(rows, down), std::min(ceil_div(words, across), kMostBlocksAcross)},
          .block = {across, down}},
         from, indices ? indices.row<const int32_t>(0) : nullptr, first_index, to);
}

void copy(const Stream& stream, const Region& from, const Tensor& indices, int first_index,
          const Region& to) {
  const size_t offsets = reinterpret_cast<uintptr_t>(from.data) | reinterpret_cast<uintptr_t>(to.data) |
                         from.pitch | to.pitch | to.row_bytes;
  const auto in_words = offsets % 16 == 0  ? copy_in_words<uint4>
                        : offsets % 4 == 0 ? copy_in_words<uint32_t>
                                           : copy_in_words<uint16_t>;
  in_words(stream, from, indices, first_index, to);
}

}  // namespace

void run(Stream& stream, const Embed& op) {
  const PackedMatrix& table = op.table;
  if (table.dtype != op.out.dtype) {
    throw DeviceError("a GPU does not embed from " + std::string(name_of(table.dtype)) + " into " +
                      std::string(name_of(op.out.dtype)));
  }
  if (table.format != WeightFormat::kExact) return embed_quantized(stream, op);
  const size_t element = size_of(table.dtype);
  copy(stream,
       {table.data, static_cast<size_t>(table.outputs), element * table.inputs, element * row_stride(table)},
       op.tokens, op.first_token, Region::of(op.out));
}

void run(Stream& stream, const GatherRows& op) {
  copy(stream, Region::of(op.x), op.indices, 0, Region::of(op.out));
}

}  // namespace baton::cuda

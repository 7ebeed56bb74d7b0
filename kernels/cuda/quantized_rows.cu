// Rows on their way into and out of the integer formats' transform: a product's inputs, and embeddings. A
// thread takes a piece of eight values.
#include <algorithm>

#include "kernels/cuda/hadamard.cuh"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/quantized_levels.cuh"
#include "kernels/rows.h"

namespace baton::cuda {
namespace {

constexpr int kMostThreads = 1024, kEmbedThreads = 128;

/// Leaves zeros for what lies past the row's end.
template <class T>
__device__ void load_balanced(const Tensor& x, bool aligned, const float* balance, int first,
                              float (&values)[kPiece]) {
  const T* own = reinterpret_cast<const T*>(x.data) + blockIdx.x * x.stride + first;
  if (aligned && first + kPiece <= x.cols) {
    load_piece<T>(values, own);
  } else {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) values[i] = first + i < x.cols ? static_cast<float>(own[i]) : 0;
    if (first >= x.cols) return;
  }
  float factors[kPiece];
  load_floats(factors, balance + first);
#pragma unroll
  for (int i = 0; i < kPiece; ++i) values[i] *= factors[i];
}

__device__ uint32_t largest_in_block(uint32_t value) {
  __shared__ uint32_t by_warp[kMostThreads / kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  value = largest_among<kWarp>(value);
  if (blockDim.x == kWarp) return value;
  if (lane == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return largest_among<kWarp>(by_warp[min(lane, blockDim.x / kWarp - 1)]);
}

// A block for each row.
template <class T>
__global__ void __launch_bounds__(kMostThreads)
    transform_rows(const Tensor x, bool aligned, const float* balance, uint4* out, int width, float* scales) {
  const int own = threadIdx.x * kPiece, step = blockDim.x * kPiece;
  float values[kPiece];
  uint32_t largest = 0;
#pragma unroll 1
  for (int first = own; first < x.cols; first += step) {
    load_balanced<T>(x, aligned, balance, first, values);
    largest = max(largest, largest_bits(values));
  }
  // The largest value is brought to between 2^8 and 2^9, so that no sum of 64 reaches 2^15.
  const uint32_t exponent = max(largest_in_block(largest) >> 23, 9U) - 8;
  const float inverse = __uint_as_float((254 - exponent) << 23);
  if (own == 0) scales[blockIdx.x] = __uint_as_float(exponent << 23);

#pragma unroll 1
  for (int first = own; first - own < width; first += step) {
    load_balanced<T>(x, aligned, balance, first, values);
#pragma unroll
    for (float& value : values) value *= inverse;
    hadamard(values, kHadamardSize);
    if (first >= width) continue;
    const auto pair = [&](int i) { return pack_pair<__half>(values[i], values[i + 1]); };
    out[(int64_t{blockIdx.x} * width + first) / kPiece] = {pair(0), pair(2), pair(4), pair(6)};
  }
}

/// Of the eight inputs from `first` on.
template <WeightFormat kFormat>
__device__ void load_levels(const std::byte* row, int first, float (&levels)[kPiece]) {
  const uint32_t* unit = reinterpret_cast<const uint32_t*>(row) + first / kUnit * 4 * unit_pieces(kFormat);
  const int slice = first % kUnit / kSlice, j = first % kSlice / kPiece;
#pragma unroll
  for (int lane = 0; lane < 4; ++lane) {
    uint32_t pairs[4];
    LevelReader<kFormat>().read(unit[4 * first_piece(kFormat, slice) + lane],
                                unit[4 * second_piece(kFormat, slice) + lane], slice, pairs);
    const float2 pair =
        unpack_pair<__half>(j < 2 ? (j == 0 ? pairs[0] : pairs[1]) : (j == 2 ? pairs[2] : pairs[3]));
    levels[2 * lane] = pair.x;
    levels[2 * lane + 1] = pair.y;
  }
}

// The grid is [rows, pieces / kEmbedThreads].
template <class T>
__global__ void __launch_bounds__(kEmbedThreads) restore_rows(const Embed op, const QuantizedLayout layout) {
  const PackedMatrix& table = op.table;
  const int64_t row = int64_t{reinterpret_cast<const int32_t*>(op.tokens.data)[blockIdx.x]} - op.first_token;
  if (row < 0 || row >= table.outputs) return;
  const int first = (blockIdx.y * kEmbedThreads + threadIdx.x) * kPiece;
  float values[kPiece] = {};
  if (first < layout.units * kUnit) {
    const std::byte* codes = table.data + layout.codes + row * layout.pitch;
    if (table.format == WeightFormat::kInt8) {
      load_levels<WeightFormat::kInt8>(codes, first, values);
    } else if (table.format == WeightFormat::kInt5) {
      load_levels<WeightFormat::kInt5>(codes, first, values);
    } else {
      load_levels<WeightFormat::kInt4>(codes, first, values);
    }
  }
  hadamard(values, kHadamardSize);
  const float scale = reinterpret_cast<const float*>(table.data + layout.scales)[row];
  const float* balance = reinterpret_cast<const float*>(table.data) + first;
  T* out = reinterpret_cast<T*>(op.out.data) + blockIdx.x * op.out.stride + first;
#pragma unroll
  for (int i = 0; i < kPiece; ++i) {
    if (first + i < table.inputs) out[i] = T(values[i] * (scale * balance[i]));
  }
}

}  // namespace

void transform_inputs(const Stream& stream, const Tensor& x, const PackedMatrix& weights, const Tensor& out,
                      float* scales) {
  const int threads = std::clamp(round_up(out.cols / kPiece, kWarp), kWarp, kMostThreads);
  visit_half_type(x.dtype, [&]<class T>(T) {
    launch(stream, transform_rows<T>, {dim3(x.rows), dim3(threads)}, x, rows_aligned(x, 16),
           reinterpret_cast<const float*>(weights.data), reinterpret_cast<uint4*>(out.data), out.cols,
           scales);
  });
}

void embed_quantized(const Stream& stream, const Embed& op) {
  const dim3 grid(op.out.rows, ceil_div(op.table.inputs, kEmbedThreads * kPiece));
  visit_half_type(op.out.dtype, [&]<class T>(T) {
    launch(stream, restore_rows<T>, {grid, dim3(kEmbedThreads)}, op, QuantizedLayout(op.table));
  });
}

}  // namespace baton::cuda

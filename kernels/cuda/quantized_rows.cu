// Rows on their way into and out of the quantised formats: a product's inputs, and embeddings. A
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

/// The piece of a row of x that the matrix's columns from `first` on multiply, before the Hadamard transform.
template <class T>
__device__ void load_inputs(const Tensor& x, bool aligned, int row, const PackedMatrix& matrix, int first,
                            float (&values)[kPiece]) {
  if (matrix.grouping.ordered) {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      const unsigned input =
          first < matrix.grouping.columns ? reinterpret_cast<const int32_t*>(matrix.data)[first + i] : -1;
      values[i] = input < x.cols ? static_cast<float>(at<T>(x, row, input)) : 0;
    }
    return;
  }
  load_piece<T>(values, x, aligned, row, first);
  if (is_grouped(matrix.format) || first >= x.cols) return;
  float balance[kPiece];
  load_floats(balance, reinterpret_cast<const float*>(matrix.data) + first);
#pragma unroll
  for (int i = 0; i < kPiece; ++i) values[i] *= balance[i];
}

/// -1 or groups.count if the row is in none. The whole warp calls it.
__device__ int group_of(const RowGroups& groups, int row) {
  if (groups.starts == nullptr) return 0;
  int begun = 0;
  for (int group = threadIdx.x % kWarp; group <= groups.count; group += kWarp)
    begun += groups.starts[group] <= groups.first + row;
  return __reduce_add_sync(kAllLanes, begun) - 1;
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
__global__ void __launch_bounds__(kMostThreads, 1)
    transform_rows(const Tensor x, bool aligned, PackedMatrix matrix, const RowGroups groups, uint4* out,
                   int width, float* scales) {
  const int group = group_of(groups, blockIdx.x);
  if (group < 0 || group == groups.count) return;
  matrix.data += group * groups.stride;
  const int row = groups.sources != nullptr ? groups.sources[blockIdx.x] : blockIdx.x;
  const bool mixes = !is_grouped(matrix.format);
  const int own = threadIdx.x * kPiece, step = blockDim.x * kPiece;
  float values[kPiece];
  uint32_t largest = 0;
#pragma unroll 1
  for (int first = own; first < width; first += step) {
    load_inputs<T>(x, aligned, row, matrix, first, values);
    largest = max(largest, largest_bits(values));
  }
  // The largest value is brought to between 2^8 and 2^9, so that no sum of 64 reaches 2^15. With no such sums
  // it goes above 2^15, and a 16-bit value cannot round up to 2^16.
  const uint32_t top = mixes ? 8 : 15, exponent = max(largest_in_block(largest) >> 23, top + 1) - top;
  const float inverse = __uint_as_float((254 - exponent) << 23);
  if (own == 0) scales[blockIdx.x] = __uint_as_float(exponent << 23);

#pragma unroll 1
  for (int first = own; first - own < width; first += step) {
    load_inputs<T>(x, aligned, row, matrix, first, values);
#pragma unroll
    for (float& value : values) value *= inverse;
    if (mixes) hadamard(values, kHadamardSize);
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

void transform_inputs(const Stream& stream, const Tensor& x, const PackedMatrix& weights,
                      const RowGroups& groups, const Tensor& out, float* scales) {
  const int threads = std::clamp(round_up(out.cols / kPiece, kWarp), kWarp, kMostThreads);
  visit_half_type(x.dtype, [&]<class T>(T) {
    launch(stream, transform_rows<T>, {dim3(out.rows), dim3(threads)}, x, rows_aligned(x, 16), weights,
           groups, reinterpret_cast<uint4*>(out.data), out.cols, scales);
  });
}

void embed_quantized(const Stream& stream, const Embed& op) {
  if (is_grouped(op.table.format)) throw DeviceError("a GPU does not embed from a grouped format");
  const dim3 grid(op.out.rows, ceil_div(op.table.inputs, kEmbedThreads * kPiece));
  visit_half_type(op.out.dtype, [&]<class T>(T) {
    launch(stream, restore_rows<T>, {grid, dim3(kEmbedThreads)}, op, QuantizedLayout(op.table));
  });
}

}  // namespace baton::cuda

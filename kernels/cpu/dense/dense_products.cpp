#include "kernels/cpu/dense/dense_products.h"

#include <cmath>

#include "common/errors.h"
#include "kernels/cpu/row_pieces.h"

namespace baton::cpu {
namespace {

// These bound the copy of x in bfloat16, which no memory plan counts.
constexpr int kRoundedVectorRows = 2 * kBandRows, kRoundedTileRows = 1024;

// In tile registers, longer sums are cut into equal slices, so that many rows of a slice fit the cache.
constexpr int kSliceSteps = 80;
constexpr int kBandKilobytes = 1000;  // of x, in a second-level cache of 2,048
constexpr int kMostBandRows = 256;

constexpr size_t kMostSuccessors = 1 << 16;
constexpr int kIdleBytes = 128 << 10;  // about what a core reads while a norm and a short attention run

// Run `index` of `parts` even runs of `total` things, each of which starts on a multiple of `unit`.
Range share_in_units(int total, int unit, int parts, int index) {
  const Range share = even_share(ceil_div(total, unit), parts, index) * unit;
  return {share.begin, std::min(total, share.end)};
}

// Calls work(band, panels, thread) to cover every band of rows with every panel, `unit` panels at the least.
// Each thread's pieces shrink towards the end of its share: long ones keep the stream of weights going, and
// short ones let the threads finish together.
template <class Work>
void for_pieces(ThreadPool& pool, int bands, int panels, int unit, const Work& work) {
  const int units = ceil_div(panels, unit), threads = pool.size();
  const int pieces = static_cast<int>(std::ceil(std::sqrt(1.0 * bands * units / threads)));
  pool.for_each(threads * pieces, [&](int item, int thread) {
    const Range share = even_share(bands * units, threads, item / pieces);
    const auto start = [&](int64_t piece) {
      return share.end -
             static_cast<int>(share.size() * (pieces - piece) * (pieces - piece) / pieces / pieces);
    };
    for (int at = start(item % pieces), end = start(item % pieces + 1); at < end;) {
      const int first = at % units, count = std::min(end - at, units - first);
      work(at / units, Range{first * unit, std::min(panels, (first + count) * unit)}, thread);
      at += count;
    }
  });
}

// Outputs too large to stay in their core's cache beside the stream of weights are written past it.
Write choose_write(const Matmul& op, Range steps, int threads) {
  constexpr int64_t kCachedKilobytes = 384;
  if (steps.begin > 0) return Write::kAdd;
  const Tensor& out = op.out;
  const bool large = int64_t{sizeof(float)} * out.rows * out.cols > kCachedKilobytes * 1024 * threads;
  const bool on_lines = reinterpret_cast<uintptr_t>(out.data) % kLine == 0 && out.stride % kLanes == 0;
  return large && on_lines && steps.end * kDepth >= op.x.cols ? Write::kStream : Write::kPlain;
}

Matmul some_rows(Matmul op, Range rows) {
  op.x = op.x.slice_rows(rows);
  op.out = op.out.slice_rows(rows);
  return op;
}

}  // namespace

BFloat16* DenseProducts::Scratch::reserve(size_t elements) {
  lines_.resize(std::max(lines_.size(), ceil_div<size_t>(elements, kDepth)));
  return reinterpret_cast<BFloat16*>(lines_.data());
}

void DenseProducts::run(const Embed& op) {
  for_rows(pool_, op.out.rows, [&](int row) {
    const int index = op.tokens.row<int32_t>(0)[row] - op.first_token;
    if (index >= 0 && index < op.table.outputs) weights_.read_row(op.table, index, op.out.row<float>(row));
  });
}

void DenseProducts::run(const Matmul& op) {
  BATON_CHECK(op.x.cols == op.weights.inputs && op.out.cols == op.weights.outputs);
  if (kernels_.round_row == nullptr || op.weights.dtype != DType::kBFloat16) return multiply_in_vectors(op);
  const bool tiles = kernels_.matmul_tiles != nullptr;
  const int most = tiles ? kRoundedTileRows : kRoundedVectorRows, turns = ceil_div(op.x.rows, most);
  for (int turn = 0; turn < turns; ++turn) {
    Matmul part = some_rows(op, share_in_units(op.x.rows, tiles ? 2 * kTileHeight : kTileRows, turns, turn));
    if (!tiles) {
      part.x = rounded(part.x);
      multiply_in_vectors(part);
      continue;
    }
    // A gate needs two sums for each output, and `out` has room for one.
    const int steps = ceil_div(op.x.cols, kDepth),
              slices = op.weights.gated ? 1 : ceil_div(steps, kSliceSteps);
    for (int slice = 0; slice < slices; ++slice) {
      part.bias = slice == slices - 1 ? op.bias : Tensor();
      multiply_in_tiles(part, even_share(steps, slices, slice));
    }
  }
}

void DenseProducts::run(Matmul op, Range outputs) {
  op.weights.data =
      weights_.panels(op.weights).at<std::byte>(outputs.begin / kLanes * (op.weights.gated ? 2 : 1));
  op.weights.outputs = outputs.size();
  op.out = op.out.slice_cols(outputs);
  run(op);
}

void DenseProducts::multiply_in_vectors(const Matmul& op) {
  const Panels panels = weights_.panels(op.weights);
  const auto matmul = panels.compact() ? kernels_.matmul_compact : kernels_.matmul;
  const int bands = ceil_div(op.x.rows, kBandRows);
  const bool streams = panels.compact() && panels.interleaved && op.x.rows <= kTileRows;
  const PackedMatrix next = streams && pool_.size() > 1 ? successor_of(op.weights) : PackedMatrix();
  for_pieces(pool_, bands, panels.count, piece_unit(op.weights, op.x.rows),
             [&](int band, Range some, int thread) {
               matmul(op, share_in_units(op.x.rows, kTileRows, bands, band), some);
               if (next.data != nullptr) prefetch_when_idle(next, op.x.rows, thread);
             });
}

// The panels that a piece has a multiple of.
int DenseProducts::piece_unit(const PackedMatrix& matrix, int rows) const {
  if (!matrix.gated) return kernels_.least_panels;
  return kernels_.interleaves ? std::max(kPanelRun, 2 * Columns::streams_for(rows)) : kPanelRun;
}

// Which matrix follows which is learnt from the step before. Its address is only ever prefetched.
PackedMatrix DenseProducts::successor_of(const PackedMatrix& matrix) {
  if (successors_.size() >= kMostSuccessors) successors_.clear();
  successors_[std::exchange(latest_, matrix.data)] = matrix;
  return successors_[matrix.data];
}

// Of the start of each stream in this thread's share.
void DenseProducts::prefetch_when_idle(const PackedMatrix& matrix, int rows, int thread) {
  const Panels panels = weights_.panels(matrix);
  const Columns order(matrix, rows);
  const int column =
      share_in_units(panels.count, piece_unit(matrix, rows), pool_.size(), thread).begin / order.width;
  const int64_t column_bytes = order.width * panels.bytes;
  const uintptr_t begin =
      reinterpret_cast<uintptr_t>(matrix.data) + ceil_div(column, order.streams) * column_bytes;
  pool_.prefetch_when_idle(thread, begin, begin + kIdleBytes / order.streams, order.streams,
                           order.run * column_bytes);
}

// x in bfloat16, each row padded with zeros to whole steps.
Tensor DenseProducts::rounded(const Tensor& x) {
  const int stride = round_up(x.cols, kDepth);
  auto* data = reinterpret_cast<std::byte*>(rounded_.reserve(static_cast<size_t>(x.rows) * stride));
  const Tensor result{x.device, data, DType::kBFloat16, x.rows, x.cols, stride};
  for_rows(pool_, x.rows, [&](int row) {
    kernels_.round_row(x.row<float>(row), x.cols, result.row<BFloat16>(row), kDepth);
  });
  return result;
}

// A band of rows stays in a core's cache while the panels pass.
void DenseProducts::multiply_in_tiles(const Matmul& op, Range steps) {
  const int rows = op.x.rows, x_step = std::min(rows, kTileHeight) * kDepth;
  const int first = steps.begin * kDepth, inputs = std::min(op.x.cols, steps.end * kDepth) - first;
  const int64_t tile_size = int64_t{steps.size()} * x_step;
  BFloat16* x = rounded_.reserve(ceil_div(rows, kTileHeight) * tile_size + kStepWeights);
  for_rows(pool_, rows, [&](int row) {
    kernels_.round_row(op.x.row<float>(row) + first, inputs,
                       x + row / kTileHeight * tile_size + row % kTileHeight * int64_t{kDepth}, x_step);
  });

  const TileProduct product{
      op, weights_.panels(op.weights), steps, choose_write(op, steps, pool_.size()), x, x_step};
  constexpr int kBlock = 2 * kTileHeight;
  const int band_blocks =
      std::clamp(kBandKilobytes * 1024 / (steps.size() * kLine), kBlock, kMostBandRows) / kBlock;
  const int bands = ceil_div(rows, band_blocks * kBlock);
  for_pieces(pool_, bands, product.weights.count, 2, [&](int band, Range panels, int thread) {
    kernels_.matmul_tiles(product, share_in_units(rows, kBlock, bands, band), panels,
                          restored_[thread].reserve(size_t{2} * steps.size() * kStepWeights));
  });
}

}  // namespace baton::cpu

// One block's walk along the inputs of a product: global memory, stages of shared memory, fragments, sums.
#pragma once

#include "kernels/cuda/gemm_block.cuh"
#include "kernels/cuda/gemm_tiles.h"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

constexpr int kFragment = 16;  // the rows, and the inputs, that one load_matrices brings

/// A thread's part in copying kRows rows of an operand to a stage. Eight threads take a cache line of a row.
/// Rows past the operand's last are left as they are: they reach only sums that nobody stores.
/// With kGathers, row i may be the operand's row sources[i].
template <int kRows, int kDepth, int kThreads, bool kGathers>
class TileFeed {
  static constexpr int kPieces = kDepth / kPiece, kLines = kPieces / 8, kRowsPerPass = kThreads / 8;
  static constexpr int kPasses = kRows / kRowsPerPass;

 public:
  static constexpr int kBytes = kRows * kPieces * 16, kCopies = kPasses * kLines;

  __device__ TileFeed(const GemmOperand& operand, int first_row, const int32_t* sources = nullptr)
      : from_(operand.data + threadIdx.x % 8 * 16),
        pitch_(operand.pitch),
        rows_left_(operand.rows - first_row - static_cast<int>(threadIdx.x / 8)),
        to_(swizzled<kPieces>(threadIdx.x / 8, threadIdx.x % 8)) {
    if (!kGathers) from_ += (first_row + threadIdx.x / 8) * operand.pitch;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = first_row + threadIdx.x / 8 + pass * kRowsPerPass;
      rows_[pass] = !kGathers                                  ? pass * kRowsPerPass
                    : sources != nullptr && row < operand.rows ? sources[row]
                                                               : row;
    }
  }

  /// Starts part `part` of kParts of the copies for a whole stage.
  template <int kParts>
  __device__ void copy_part(uint32_t tile, int part) const {
#pragma unroll
    for (int index = 0; index < kCopies; ++index) {
      if (index * kParts / kCopies == part) copy(tile, index / kLines, index % kLines, 16);
    }
  }

  /// Starts all copies for a stage in which the inputs may end. Their last fragment is filled up with zeros.
  __device__ void copy_up_to(uint32_t tile, int inputs) const {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const int left = inputs - (8 * line + static_cast<int>(threadIdx.x % 8)) * kPiece;
      if (left + static_cast<int>(threadIdx.x % 2) * kPiece <= 0) return;
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) copy(tile, pass, line, min(max(2 * left, 0), 16));
    }
  }

  __device__ void advance() { from_ += 2 * kDepth; }

 private:
  __device__ void copy(uint32_t tile, int pass, int line, int bytes) const {
    if (pass * kRowsPerPass >= rows_left_) return;
    // A piece of mere zeros lies past the row, and so names the piece before it.
    copy_async(tile + to_ + (pass * kRowsPerPass * kPieces + 8 * line) * 16,
               from_ + uint64_t{rows_[pass]} * pitch_ + 128 * line - (bytes == 0 ? 16 : 0), bytes);
  }

  const std::byte* from_;
  uint32_t pitch_, rows_[kPasses];
  int rows_left_;
  uint32_t to_;
};

/// While one stage is multiplied, the others are being filled; and while one step's fragments are multiplied,
/// the next step's are being loaded.
template <class T, int kTileIndex>
class GemmPipeline {
  static constexpr GemmTile kTile = kGemmTiles[kTileIndex];
  static constexpr int kDepth = kTile.depth, kStages = kTile.stages, kColumnWarps = kTile.column_warps;

 public:
  static constexpr int kRows = kTile.rows, kColumns = kTile.columns;
  static constexpr int kThreads = kWarp * kTile.row_warps * kColumnWarps;

 private:
  using XFeed = TileFeed<kRows, kDepth, kThreads, true>;
  using WeightFeed = TileFeed<kColumns, kDepth, kThreads, false>;
  static constexpr int kStageBytes = XFeed::kBytes + WeightFeed::kBytes;
  static constexpr int kPieces = kDepth / kPiece, kSteps = kDepth / kFragment;
  static constexpr int kBursts = 3;  // of copies, one in each of a stage's first steps
  static_assert(kBursts < kSteps);
  static constexpr int kWarpRows = kRows / kTile.row_warps, kWarpColumns = kColumns / kColumnWarps;
  static constexpr int kXFragments = kWarpRows / kFragment, kWeightFragments = kWarpColumns / kFragment;

 public:
  static constexpr int kSharedBytes = kStages * kStageBytes;

  __device__ GemmPipeline(const GemmOperand& x, int first_row, const int32_t* sources,
                          const GemmOperand& weights, int first_column, uint32_t shared)
      : x_(x, first_row, sources), weights_(weights, first_column), shared_(shared) {}

  __device__ void run(int inputs) {
    if (inputs == 0) return;
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) {
      fill_up_to(stage * kStageBytes, inputs - stage * kDepth);
      commit_copies();
    }
    await_copies<kStages - 2>();
    __syncthreads();
    load_fragments(0);

    int left = inputs;
#pragma unroll 1
    for (; left >= kStages * kDepth; left -= kDepth) multiply_stage<true>(left);
    fill_up_to(filling_, left - (kStages - 1) * kDepth);
#pragma unroll 1
    for (; left > 0; left -= kDepth) multiply_stage<false>(left);
  }

  /// Lays the sums out as a [kRows][pitch] matrix.
  __device__ void store_sums(float* to, int pitch) const {
    to += (warp_row() + lane() / 4) * pitch + warp_column() + lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kXFragments; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kWeightFragments; ++j) {
        float* corner = to + kFragment * i * pitch + 8 * j;
        *reinterpret_cast<float2*>(corner) = {sums_[i][j][0], sums_[i][j][1]};
        *reinterpret_cast<float2*>(corner + 8 * pitch) = {sums_[i][j][2], sums_[i][j][3]};
      }
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int warp_row() { return threadIdx.x / kWarp / kColumnWarps * kWarpRows; }
  __device__ static int warp_column() { return threadIdx.x / kWarp % kColumnWarps * kWarpColumns; }

  __device__ void fill_up_to(uint32_t stage, int inputs) {
    weights_.copy_up_to(shared_ + stage + XFeed::kBytes, inputs);
    x_.copy_up_to(shared_ + stage, inputs);
    advance();
  }

  __device__ void advance() {
    x_.advance();
    weights_.advance();
  }

  /// With kRefill, a whole stage is fetched meanwhile. Without, the `left` inputs may end in this one.
  template <bool kRefill>
  __device__ void multiply_stage(int left) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const bool more = kRefill || left > (step + 1) * kFragment;
      if (more) {
        if (step == kSteps - 1) turn_to_next_stage();
        load_fragments((step + 1) % kSteps);
      }
      if (kRefill) {
        weights_.template copy_part<kBursts>(shared_ + filling_ + XFeed::kBytes, step);
        x_.template copy_part<kBursts>(shared_ + filling_, step);
      }
      multiply_fragments(step);
      if (!more) return;
    }
    if (kRefill) advance();
  }

  /// The one barrier shows that the next stage has arrived, and that every warp has read all of this one.
  __device__ void turn_to_next_stage() {
    commit_copies();
    await_copies<kStages - 2>();
    __syncthreads();
    filling_ = reading_;
    reading_ = reading_ == kSharedBytes - kStageBytes ? 0 : reading_ + kStageBytes;
  }

  __device__ void load_fragments(int step) {
    // The swizzle repeats every cache line and every 8 rows, so the rest of each address is a constant.
    const uint32_t line = shared_ + reading_ + step / 4 * 128;
    const int piece = step % 4 * 2;
    const uint32_t x = line + swizzled<kPieces>(warp_row() + lane() % 16, piece + lane() / 16);
    const uint32_t weights =
        line + XFeed::kBytes +
        swizzled<kPieces>(warp_column() + lane() / 16 * 8 + lane() % 8, piece + lane() / 8 % 2);
#pragma unroll
    for (int i = 0; i < kXFragments; ++i)
      load_matrices(x_fragments_[step % 2][i], x + i * kFragment * kPieces * 16);
#pragma unroll
    for (int j = 0; j < kWeightFragments; ++j) {
      load_matrices(weight_fragments_[step % 2][j], weights + j * kFragment * kPieces * 16);
    }
  }

  __device__ void multiply_fragments(int step) {
#pragma unroll
    for (int i = 0; i < kXFragments; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kWeightFragments; ++j) {
        const uint32_t* weights = weight_fragments_[step % 2][j / 2] + j % 2 * 2;
        multiply_add<T>(sums_[i][j], x_fragments_[step % 2][i], weights[0], weights[1]);
      }
    }
  }

  XFeed x_;
  WeightFeed weights_;
  uint32_t shared_;
  uint32_t reading_ = 0, filling_ = kSharedBytes - kStageBytes;  // offsets of stages
  uint32_t x_fragments_[2][kXFragments][4], weight_fragments_[2][kWeightFragments][4];
  float sums_[kXFragments][2 * kWeightFragments][4] = {};
};

}  // namespace baton::cuda

// Paged attention, for prefill and decode alike. A block takes one tile of queries through some segments. If
// it shares them with other blocks, a second kernel merges their results just as one block would have.
#include <numbers>

#include "kernels/cuda/attention_checks.h"
#include "kernels/cuda/attention_softmax.cuh"
#include "kernels/cuda/attention_stages.cuh"
#include "kernels/cuda/operations.h"

namespace baton::cuda {
namespace attention {
namespace {

constexpr int kWarps = kTilePairs / kWarpPairs, kThreads = kWarps * kWarp;
static_assert(kWarps == kChunks, "each warp loads one chunk");

// A tensor of 16-bit heads, whose elements are read and written two to a word.
struct Heads {
  uint32_t* data;
  int64_t row_words;
  int head_words;

  Heads(const Tensor& tensor, int head_dim)
      : data(tensor.row<uint32_t>(0)), row_words(tensor.stride / 2), head_words(head_dim / 2) {
    if (!rows_aligned(tensor, 4))
      throw DeviceError("attention on a GPU needs rows that are aligned to 4 bytes");
  }

  __device__ uint32_t* at(int row, int head) const { return data + row * row_words + head * head_words; }
};

struct Arguments {
  Shape shape;
  Split split;
  Heads queries, out;
  KvLayer cache;
  const int32_t* spans;
  int64_t span_stride;
  const int32_t* block_tables;
  float key_factor;      // brings an int8 key back within the range that it had before the Hadamard matrix
  float scale;           // gives scores in base 2
  float* slot_weighted;  // [slot][head_stride]
  float2* slot_totals;   // [slot]: most, sum

  __device__ int first_slot(int row, int head) const {
    return (row * shape.query_heads + head) * split.slots;
  }
};

struct FoundSpan {
  int index = -1;
  AttentionSpan span;
};

// The whole warp looks for the one span among `candidates` for which matches(index, span) holds.
template <class Predicate>
__device__ FoundSpan find_span(const Arguments& args, Range candidates, Predicate matches) {
  for (int first = candidates.begin; first < candidates.end; first += kWarp) {
    const int index = min(first + static_cast<int>(threadIdx.x % kWarp), candidates.end - 1);
    const int32_t* fields = args.spans + index * args.span_stride;
    const AttentionSpan span{__ldg(fields), __ldg(fields + 1), __ldg(fields + 2), __ldg(fields + 3)};
    const unsigned finders = __ballot_sync(kAllLanes, matches(index, span));
    if (finders == 0) continue;
    const auto shared = [lane = __ffs(finders) - 1](int value) {
      return __shfl_sync(kAllLanes, value, lane);
    };
    return {
        shared(index),
        {shared(span.first_row), shared(span.rows), shared(span.first_position), shared(span.table_offset)}};
  }
  return {};
}

// The tile at a place, with a negative index if there is none. A span's last tile sees most, so it goes
// first.
__device__ QueryTile find_tile(const Arguments& args, int place, int cache_head) {
  const Shape& shape = args.shape;
  const Range heads = shape.readers_of(cache_head);
  const auto tile_in = [&](int index, const AttentionSpan& span) {
    const int from_last = place - shape.first_place(index, span.first_row);
    return from_last < 0 ? -1 : ceil_div(span.rows * heads.size(), kTilePairs) - 1 - from_last;
  };
  const Range candidates = overlap({place - shape.first_place(0, shape.rows), place + 1}, {0, shape.spans});
  const FoundSpan found = find_span(
      args, candidates, [&](int index, const AttentionSpan& span) { return tile_in(index, span) >= 0; });
  return {found.span, heads, found.index < 0 ? -1 : tile_in(found.index, found.span)};
}

// The pairs of one warp: where their queries come from, and where their results go.
template <class T, int kDim>
class WarpPairs {
 public:
  using Softmax = SegmentSoftmax<T, kDim>;

  __device__ WarpPairs(const Arguments& args, const QueryTile& tile) : args_(args), tile_(tile) {
    const int first = tile.pairs().begin + warp_index() * kWarpPairs;
    pairs_ = overlap({first, first + kWarpPairs}, tile.pairs());
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int pair = pair_of(side);
      first_slots_[side] = pair < pairs_.end ? args.first_slot(tile.row(pair), tile.head(pair)) : -1;
    }
  }

  __device__ bool empty() const { return pairs_.empty(); }

  // The last pair stands in for those that are missing.
  __device__ typename Softmax::Queries load_queries() const {
    typename Softmax::Queries queries;
    const Range first = args_.shape.seen_from(tile_.position(pairs_.begin));
    const Range last = args_.shape.seen_from(tile_.position(pairs_.end - 1));
    queries.seen_by_any = {first.begin, last.end};
    queries.seen_by_all = {last.begin, first.end};
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int pair = min(pair_of(side), pairs_.end - 1);
      const uint32_t* query = args_.queries.at(tile_.row(pair), tile_.head(pair));
      queries.positions[side] = tile_.position(pair);
#pragma unroll
      for (int i = 0; i < kDim / 8; ++i) {
        queries.fragments[i / 2][i % 2 * 2 + side] =
            column(i) < args_.shape.head_dim ? query[column(i) / 2] : 0;
      }
    }
    return queries;
  }

  __device__ void write_result(int side, const typename Softmax::Side& partial) const {
    const int pair = pair_of(side);
    if (pair >= pairs_.end) return;
    uint32_t* out = args_.out.at(tile_.row(pair), tile_.head(pair));
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      if (column(i) >= args_.shape.head_dim) return;
      out[column(i) / 2] = partial.template result<T>(2 * i);
    }
  }

  __device__ void write_slot(int side, const typename Softmax::Side& partial, int own_slot) const {
    if (first_slots_[side] < 0) return;
    const int slot = first_slots_[side] + own_slot;
    if (column(0) == 0) args_.slot_totals[slot] = {partial.most, partial.sum};
    float* weighted = args_.slot_weighted + int64_t{slot} * args_.shape.head_stride;
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      if (8 * i >= args_.shape.head_stride) return;
      *reinterpret_cast<float2*>(weighted + column(i)) = {partial.weighted[2 * i],
                                                          partial.weighted[2 * i + 1]};
    }
  }

 private:
  __device__ int pair_of(int side) const { return pairs_.begin + threadIdx.x % kWarp / 4 + 8 * side; }
  static __device__ int column(int eighth) { return 8 * eighth + threadIdx.x % 4 * 2; }

  const Arguments& args_;
  const QueryTile& tile_;
  Range pairs_;
  int first_slots_[2];  // negative for a side without a pair
};

// The merged segments are touched once in kSegment positions, and registers have no room for them.
template <class T, int kDim, bool kInt8>
struct SharedMemory {
  typename TileStream<T, kDim, kInt8>::Memory tiles;
  typename SegmentSoftmax<T, kDim>::Side merged[2][kThreads];  // by side
};

// The grid is [places * cache heads, 1, parts].
template <class T, int kDim, bool kInt8>
__global__ __launch_bounds__(kThreads, kBlocksPerMultiprocessor) void attention_kernel(const Arguments args) {
  extern __shared__ __align__(128) std::byte memory[];
  auto& shared = *reinterpret_cast<SharedMemory<T, kDim, kInt8>*>(memory);
  static_assert(sizeof shared <= 99 << 10, "sm_86 and sm_89 give a block no more");
  const auto merged = [&](int side) -> auto& { return shared.merged[side][threadIdx.x]; };

  const int cache_head = blockIdx.x % args.shape.cache_heads, part = blockIdx.z;
  const QueryTile tile = find_tile(args, blockIdx.x / args.shape.cache_heads, cache_head);
  if (tile.index < 0) return;
  const Range seen = tile.seen(args.shape);
  const SegmentShares shares(seen, args.split);
  const Range positions = overlap(seen, shares.of_part(part) * kSegment);
  if (positions.empty()) return;

  TileStream<T, kDim, kInt8> tiles(shared.tiles, args.cache, cache_head,
                                   args.block_tables + tile.span.table_offset, positions, args.key_factor);
  using Softmax = SegmentSoftmax<T, kDim>;
  const WarpPairs<T, kDim> pairs(args, tile);
  typename Softmax::Queries queries;
  if (!pairs.empty()) {
    queries = pairs.load_queries();
    merged(0) = merged(1) = {};
  }
  Softmax softmax;
  for (int base = positions.begin / kKeyTile * kKeyTile; base < positions.end; base += kKeyTile) {
    const uint32_t keys = tiles.await(base);
    if (pairs.empty()) continue;
    softmax.add_tile(queries, keys, base, args.shape.window, args.scale);
    if ((base + kKeyTile) % kSegment != 0 && base + kKeyTile < positions.end) continue;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const typename Softmax::Side segment = softmax.take(side);
      if (part == 0) {
        merged(side).merge(segment);
      } else {
        pairs.write_slot(side, segment, shares.slot_of(base / kSegment));
      }
    }
  }

  if (part != 0 || pairs.empty()) return;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (shares.slots_used() == 1) {
      pairs.write_result(side, merged(side));
    } else {
      pairs.write_slot(side, merged(side), 0);
    }
  }
}

// A warp takes one pair, and a lane four of its columns. The grid is [rows, query heads / kWarps].
template <class T>
__global__ __launch_bounds__(kThreads, 4) void merge_slots(const Arguments args) {
  const Shape& shape = args.shape;
  const int row = blockIdx.x, head = blockIdx.y * kWarps + threadIdx.x / kWarp;
  if (head >= shape.query_heads) return;
  const FoundSpan found = find_span(args, {0, shape.spans}, [&](int, const AttentionSpan& span) {
    return Range{0, span.rows}.contains(row - span.first_row);
  });
  if (found.index < 0) return;
  const Range heads = shape.readers_of((head + shape.first_in_group) / shape.group);
  const int pair = (row - found.span.first_row) * heads.size() + head - heads.begin;
  const int slots =
      SegmentShares(QueryTile{found.span, heads, pair / kTilePairs}.seen(shape), args.split).slots_used();
  const int column = threadIdx.x % kWarp * 4;
  if (slots == 1 || column >= shape.head_dim) return;

  constexpr int kBatch = 16;  // slots whose loads are in flight together
  const int first_slot = args.first_slot(row, head);
  Partial<4> merged;
  for (int first = 0; first < slots; first += kBatch) {
    Partial<4> batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t slot = first_slot + min(first + i, slots - 1);
      const float2 totals = args.slot_totals[slot];
      const float4 weighted =
          *reinterpret_cast<float4*>(args.slot_weighted + slot * shape.head_stride + column);
      batch[i] = {totals.x, totals.y, {weighted.x, weighted.y, weighted.z, weighted.w}};
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) merged.merge(first + i < slots ? batch[i] : Partial<4>{});
  }
  uint32_t* out = args.out.at(row, head) + column / 2;
  out[0] = merged.result<T>(0);
  if (column + 2 < shape.head_dim) out[1] = merged.result<T>(2);
}

template <class T, int kDim>
void launch_kernels(const Stream& stream, const Arguments& args) {
  const Shape& shape = args.shape;
  const bool int8 = args.cache.dtype == DType::kInt8;
  launch(stream, int8 ? attention_kernel<T, kDim, true> : attention_kernel<T, kDim, false>,
         {dim3(shape.places() * shape.cache_heads, 1, args.split.parts), kThreads,
          int8 ? sizeof(SharedMemory<T, kDim, true>) : sizeof(SharedMemory<T, kDim, false>)},
         args);
  if (args.split.parts == 1) return;
  launch(stream, merge_slots<T>, {dim3(shape.rows, ceil_div(shape.query_heads, kWarps)), kThreads}, args);
}

}  // namespace
}  // namespace attention

void run(Stream& stream, const Attention& op) {
  using namespace attention;
  if (op.queries.rows == 0 || op.queries.cols == 0 || op.spans.rows == 0) return;
  check_heads(op.cache, op.queries);
  check_heads(op.cache, op.out);
  if (op.out.dtype != op.queries.dtype) throw DeviceError("attention on a GPU gives the type of its queries");
  const Shape shape = Shape::of(op);
  const float key_growth = op.cache.dtype == DType::kInt8 ? hadamard_size(shape.head_dim) : 1;
  const Split split = choose_split(op, stream.gpu().multiprocessors, stream.scratch().size());
  const int64_t slots = split.parts == 1 ? 0 : int64_t{split.slots} * shape.rows * shape.query_heads;
  auto* const scratch = reinterpret_cast<float*>(stream.scratch().data());
  const Arguments args{.shape = shape,
                       .split = split,
                       .queries = Heads(op.queries, shape.head_dim),
                       .out = Heads(op.out, shape.head_dim),
                       .cache = op.cache,
                       .spans = op.spans.row<int32_t>(0),
                       .span_stride = op.spans.stride,
                       .block_tables = op.block_tables.row<int32_t>(0),
                       .key_factor = 1 / key_growth,
                       .scale = op.scale * std::numbers::log2e_v<float> * key_growth,
                       .slot_weighted = scratch,
                       .slot_totals = reinterpret_cast<float2*>(scratch + slots * shape.head_stride)};
  visit_half_type(op.queries.dtype, [&]<class T>(T) {
    shape.head_dim <= 64 ? launch_kernels<T, 64>(stream, args) : launch_kernels<T, 128>(stream, args);
  });
}

}  // namespace baton::cuda

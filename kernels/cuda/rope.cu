// QK-norm, RoPE and the cache write in one launch. Eight lanes take a head; each has one piece of its first
// half, and the elements of the second half that those turn with. A value is rounded once, at the end.
//
// Attention multiplies the values of masked positions by 0, so all that are stored must be finite. One that
// is not is stored as 0 and makes its key NaN, which spoils only the rows that see it.
#include "kernels/cuda/attention_checks.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/layout.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/rope_int8.cuh"

namespace baton::cuda {
namespace {

constexpr int kHeadLanes = kLargestGpuHead / 2 / kPiece;
constexpr int kThreads = 128, kBlockHeads = kThreads / kHeadLanes;

struct Arguments {
  uint16_t* qkv;
  int64_t qkv_stride;
  const float* rotations;
  int64_t rotation_stride;
  const float *query_norm, *key_norm;
  float epsilon;
  const int32_t* slots;
  KvLayer cache;
  int query_heads;
};

// A lane's elements of a head, or of anything laid out like one. Those past the head's end are zero.
// kWhole: each half is made of whole pieces, aligned to 16 bytes.
template <bool kWhole>
class Pieces {
 public:
  float halves[2][kPiece] = {};

  __device__ explicit Pieces(int head_dim) : half_(head_dim / 2), first_(threadIdx.x % kHeadLanes * kPiece) {}

  __device__ void load(const float* head) {
    for_each_run<4>([&](float* own, int index) {
      if constexpr (kWhole) {
        const float4 run = __ldg(reinterpret_cast<const float4*>(head + index));
        own[0] = run.x, own[1] = run.y, own[2] = run.z, own[3] = run.w;
      } else {
        *own = __ldg(head + index);
      }
    });
  }

  template <class T>
  __device__ void load(const uint16_t* head) {
    for_each_run<kPiece>([&](float* own, int index) {
      if constexpr (kWhole) {
        const uint4 run = *reinterpret_cast<const uint4*>(head + index);
        const uint32_t words[] = {run.x, run.y, run.z, run.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float2 pair = unpack_pair<T>(words[i]);
          own[2 * i] = pair.x, own[2 * i + 1] = pair.y;
        }
      } else {
        *own = unpack_pair<T>(head[index]).x;
      }
    });
  }

  template <class T>
  __device__ void store(uint16_t* head) {
    for_each_run<kPiece>([&](const float* own, int index) {
      if constexpr (kWhole) {
        *reinterpret_cast<uint4*>(head + index) = {pack_pair<T>(own[0], own[1]), pack_pair<T>(own[2], own[3]),
                                                   pack_pair<T>(own[4], own[5]),
                                                   pack_pair<T>(own[6], own[7])};
      } else {
        head[index] = pack_pair<T>(*own, 0);
      }
    });
  }

  // To place(index) of `head`.
  template <class Place>
  __device__ void spread(float* head, Place place) const {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      if (first_ + i >= half_) return;
      head[place(first_ + i)] = halves[0][i];
      head[place(half_ + first_ + i)] = halves[1][i];
    }
  }

  // Of the whole head. All lanes of the warp call it.
  __device__ float sum_of_squares() const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPiece; ++i)
      sum = fmaf(halves[1][i], halves[1][i], fmaf(halves[0][i], halves[0][i], sum));
#pragma unroll
    for (int lanes = 1; lanes < kHeadLanes; lanes *= 2) sum += __shfl_xor_sync(kAllLanes, sum, lanes);
    return sum;
  }

  __device__ void scale(float factor, const Pieces& weights) {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      halves[0][i] = halves[0][i] * factor * weights.halves[0][i];
      halves[1][i] = halves[1][i] * factor * weights.halves[1][i];
    }
  }

  __device__ void rotate(const Pieces& rotation) {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      const float a = halves[0][i], b = halves[1][i], cos = rotation.halves[0][i],
                  sin = rotation.halves[1][i];
      halves[0][i] = fmaf(a, cos, -(b * sin));
      halves[1][i] = fmaf(b, cos, a * sin);
    }
  }

  // Returns whether there were any.
  __device__ bool clear_non_finite() {
    bool found = false;
#pragma unroll
    for (int i = 0; i < 2 * kPiece; ++i) {
      float& element = halves[i / kPiece][i % kPiece];
      if (!isfinite(element)) element = 0, found = true;
    }
    return found;
  }

 private:
  // Calls visit(own elements, their index in the head) for runs of kRun elements, or of one unless kWhole.
  template <int kRun, class Visitor>
  __device__ void for_each_run(Visitor visit) {
#pragma unroll
    for (int i = 0; i < kPiece; i += kWhole ? kRun : 1) {
      if (first_ + (kWhole ? 0 : i) >= half_) return;
      visit(halves[0] + i, first_ + i);
      visit(halves[1] + i, half_ + first_ + i);
    }
  }

  int half_, first_;
};

// A key or a value in the cache.
struct Stored {
  std::byte* piece;
  int row;  // of the piece's keys and then its values

  // `head` counts the cache's heads twice: keys, then values.
  __device__ Stored(const KvLayer& cache, unsigned slot, int head) {
    const bool is_value = head >= cache.heads;
    piece = cache.data + cache.offset(slot / cache.block_size, is_value ? head - cache.heads : head);
    row = slot % cache.block_size + (is_value ? cache.block_size : 0);
  }
};

__device__ uint16_t* place_in(const KvLayer& cache, unsigned slot, int head) {
  const Stored stored(cache, slot, head);
  return reinterpret_cast<uint16_t*>(stored.piece) + stored.row * head_stride(cache);
}

// The whole warp calls it. A run of the Hadamard matrix may straddle a head's halves, so the lanes first
// trade their elements.
template <class T, bool kWhole>
__device__ void store_for_int8(const Arguments& args, const Pieces<kWhole>& own, int head, int slot,
                               uint16_t* source) {
  using Run = HeadRun<kHeadLanes>;
  __shared__ float traded[kBlockHeads][Run::kRoom];
  const KvLayer& cache = args.cache;
  own.spread(traded[threadIdx.x / kHeadLanes], [](int index) { return Run::place(index); });
  __syncwarp();
  Run run(traded[threadIdx.x / kHeadLanes], cache.head_dim);
  run.transform(head < args.query_heads + cache.heads);
  const float scale = run.scale();
  if (head < args.query_heads) return run.template store_query<T>(source);
  if (slot < 0 || head >= args.query_heads + 2 * cache.heads) return;
  const Stored stored(cache, slot, head - args.query_heads);
  run.store_steps(stored.piece + stored.row * int8_stride(cache), scale);
  if (threadIdx.x % kHeadLanes == 0)
    reinterpret_cast<float*>(stored.piece + int8_scales(cache))[stored.row] = scale;
}

// The grid is [rows, heads of all three kinds / kBlockHeads].
template <class T, bool kWhole>
__global__ __launch_bounds__(kThreads) void rope_and_store(const Arguments args) {
  const int row = blockIdx.x, head = blockIdx.y * kBlockHeads + threadIdx.x / kHeadLanes;
  const int dim = args.cache.head_dim, first_value = args.query_heads + args.cache.heads;
  const int heads = first_value + args.cache.heads;
  if (head - static_cast<int>(threadIdx.x % kWarp / kHeadLanes) >= heads)
    return;  // only whole warps may leave yet

  uint16_t* const source = args.qkv + row * args.qkv_stride + head * dim;
  const int slot = __ldg(args.slots + row);
  const bool is_query = head < args.query_heads;
  Pieces<kWhole> own(dim), rotation(dim), value_of_key(dim);
  if (head < heads) own.template load<T>(source);
  if (!is_query && head < first_value) value_of_key.template load<T>(source + args.cache.heads * dim);
  if (head < first_value) rotation.load(args.rotations + row * args.rotation_stride);
  if (args.query_norm != nullptr || args.key_norm != nullptr) {
    const float* norm = head < args.query_heads ? args.query_norm
                        : head < first_value    ? args.key_norm
                                                : nullptr;
    Pieces<kWhole> weights(dim);
    if (norm != nullptr) weights.load(norm);
    const float factor = rsqrtf(own.sum_of_squares() / dim + args.epsilon);
    if (norm != nullptr) own.scale(factor, weights);
  }
  if (head < first_value) own.rotate(rotation);
  if (head >= first_value) own.clear_non_finite();
  if (value_of_key.clear_non_finite()) own.halves[0][0] = NAN;

  if (args.cache.dtype == DType::kInt8) return store_for_int8<T>(args, own, head, slot, source);
  if (head >= heads || (!is_query && slot < 0)) return;
  own.template store<T>(is_query ? source : place_in(args.cache, slot, head - args.query_heads));
}

}  // namespace

void run(Stream& stream, const RopeAndStore& op) {
  if (op.qkv.rows == 0 || op.qkv.cols == 0) return;
  check_heads(op.cache, op.qkv);
  const int heads = op.qkv.cols / op.cache.head_dim;
  const auto weights_of = [](const Tensor& norm) { return norm ? norm.row<float>(0) : nullptr; };
  const Arguments args{.qkv = op.qkv.row<uint16_t>(0),
                       .qkv_stride = op.qkv.stride,
                       .rotations = op.rotations.row<float>(0),
                       .rotation_stride = op.rotations.stride,
                       .query_norm = weights_of(op.query_norm),
                       .key_norm = weights_of(op.key_norm),
                       .epsilon = op.epsilon,
                       .slots = op.slots.row<int32_t>(0),
                       .cache = op.cache,
                       .query_heads = heads - 2 * op.cache.heads};
  const bool whole = op.cache.head_dim % (2 * kPiece) == 0 && rows_aligned(op.qkv, 16) &&
                     rows_aligned(op.rotations, 16) && rows_aligned(op.query_norm, 16) &&
                     rows_aligned(op.key_norm, 16);
  visit_half_type(op.qkv.dtype, [&]<class T>(T) {
    launch(stream, whole ? rope_and_store<T, true> : rope_and_store<T, false>,
           {dim3(op.qkv.rows, ceil_div(heads, kBlockHeads)), kThreads}, args);
  });
}

}  // namespace baton::cuda

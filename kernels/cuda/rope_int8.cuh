// What RopeAndStore adds for an int8 cache: the Hadamard matrix, and a head's scale and steps.
#pragma once

#include "kernels/cuda/hadamard.cuh"
#include "kernels/cuda/layout.h"

namespace baton::cuda {

/// One of kLanes neighbouring lanes' part of a head: a run of elements, zero past the head's end. The whole
/// warp calls transform and scale.
template <int kLanes>
class HeadRun {
 public:
  static constexpr int kOwn = kLargestGpuHead / kLanes;
  static_assert(kOwn == sizeof(uint4));

  /// Where an element of a head lies in shared memory, and the room that a head takes: both spread the banks.
  static __device__ int place(int index) { return index + index / kOwn; }
  static constexpr int kRoom = kLargestGpuHead + kLanes;

  __device__ HeadRun(const float* head, int dim) : dim_(dim), first_(threadIdx.x % kLanes * kOwn) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) values_[i] = first_ + i < dim ? head[place(first_) + i] : 0;
  }

  __device__ void transform(bool wanted) {
    float turned[kOwn];
    memcpy(turned, values_, sizeof turned);
    hadamard(turned, hadamard_size(dim_));
#pragma unroll
    for (int i = 0; i < kOwn; ++i) values_[i] = wanted ? turned[i] : values_[i];
  }

  __device__ float scale() const {
    const float largest = __uint_as_float(largest_among<kLanes>(largest_bits(values_)));
    return isfinite(largest) ? int8_scale(largest) : NAN;
  }

  template <class T>
  __device__ void store_query(uint16_t* head) const {
    const float factor = 1.0F / hadamard_size(dim_);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (first_ + i < dim_) head[first_ + i] = pack_pair<T>(values_[i] * factor, 0);
    }
  }

  /// Under a scale of NaN the steps are zero.
  __device__ void store_steps(std::byte* head, float scale) const {
    if (first_ >= dim_) return;
    uint32_t words[kOwn / 4] = {};
#pragma unroll
    for (int i = 0; i < kOwn; ++i) words[i / 4] |= (__float2int_rn(values_[i] / scale) & 0xFFU) << i % 4 * 8;
    *reinterpret_cast<uint4*>(head + first_) = {words[0], words[1], words[2], words[3]};
  }

 private:
  int dim_, first_;
  float values_[kOwn];
};

}  // namespace baton::cuda

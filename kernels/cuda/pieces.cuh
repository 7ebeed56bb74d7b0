// Eight neighbouring values as floats, from an address that is aligned to 16 bytes.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/layout.h"

namespace baton::cuda {

__device__ inline void load_floats(float (&to)[kPiece], const float* from) {
  const float4 pieces[] = {reinterpret_cast<const float4*>(from)[0],
                           reinterpret_cast<const float4*>(from)[1]};
  memcpy(to, pieces, sizeof to);
}

template <class T>
__device__ void load_piece(float (&to)[kPiece], const T* from) {
  const uint4 words = *reinterpret_cast<const uint4*>(from);
  const float2 pairs[] = {unpack_pair<T>(words.x), unpack_pair<T>(words.y), unpack_pair<T>(words.z),
                          unpack_pair<T>(words.w)};
  memcpy(to, pairs, sizeof to);
}

}  // namespace baton::cuda

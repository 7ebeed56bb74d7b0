// How many prompt rows a step gets, unless --max-num-batched-tokens says so.
#pragma once

#include <optional>

#include "worker/model_spec.h"

namespace baton {

/// All ranks together.
struct Compute {
  double flops = 0;            // Device::nominal_flops
  std::optional<int> threads;  // unset: GPUs
  bool quantized = false;
};

/// Rows that last about a quarter of a second. On a CPU, no more than keep their activations in the cores'
/// own caches, but always enough to repay reading the weights. It is a multiple of the kernels' tiles.
int prefill_chunk(const ModelSpec& spec, const Compute& compute);

}  // namespace baton

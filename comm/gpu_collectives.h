// Collectives between the GPUs of one model.
#pragma once

#include <memory>

#include "comm/collectives.h"

namespace baton {

/// What the ranks need of `host` while they find each other.
constexpr size_t kGpuBootstrapBytes = size_t{256} << 10;

/// The most that one rank sends in an exchange that goes through peer memory instead of NCCL.
constexpr size_t kOneShotBytes = size_t{512} << 10;

struct GpuCollectivesOptions {
  size_t tensor_bytes = 0;  // of the largest tensor that will be staged, its rows padded
  bool one_shot = true;     // false: small exchanges go through NCCL too
  int host = 0;             // equal for the ranks that share one
};

/// All ranks call it together, each with a device from open_gpu, whose timeout is the deadline of every
/// exchange. `host` gives the rank and the size, and is not used after the call. One rank needs no NCCL.
///
/// stage and all_gather only queue work on the device, and can be recorded in a graph. A graph may be
/// replayed whenever no staged tensor is still needed, and what it stages is lost at the next call of stage.
/// A missing peer shows at the device's next wait, as PeerTimeout.
///
/// Destroy the graphs first, then this, and the device last: NCCL cannot end while a graph holds its work.
std::unique_ptr<Collectives> make_gpu_collectives(Device& gpu, Collectives& host,
                                                  const GpuCollectivesOptions& options);

/// For a model on one rank of any device. Its tensors lie in the device's own memory, which on a CPU has huge
/// pages where shared memory seldom does.
std::unique_ptr<Collectives> make_lone_rank(Device& device, size_t tensor_bytes);

}  // namespace baton

/// The plugin's side, for two ranks or more. It is absent from a plugin that was built without NCCL.
extern "C" baton::Collectives* baton_cuda_make_collectives(baton::Device& gpu, baton::Collectives& host,
                                                           const baton::GpuCollectivesOptions& options);

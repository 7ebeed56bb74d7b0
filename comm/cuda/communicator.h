// NCCL, used so that no call can hang.
#pragma once

#include <nccl.h>

#include <future>

#include "comm/cuda/bootstrap.h"
#include "kernels/cuda/stream.h"

namespace baton::cuda {

/// A call throws PeerTimeout when another rank is gone or late, and DeviceError for any other failure. The
/// owner then calls abort, and nothing else.
class Communicator {
 public:
  /// All ranks call it together. `gpus` and `hosts` are by rank.
  Communicator(const Stream& stream, Bootstrap& ranks, std::span<const BusId> gpus,
               std::span<const int> hosts);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  /// Both work in place, and return once they are queued. Rank r's part lies `r * part_bytes` into `parts`.
  void all_gather(std::byte* parts, size_t part_bytes);
  void sum(std::byte* terms, size_t bytes, DType dtype);

  /// Throws if queued work has failed.
  void check();
  /// Tells queued work to end, and does not wait for that.
  void abort();

 private:
  void settle(ncclResult_t state, std::string_view doing);
  void throw_if_failed(ncclResult_t state, std::string_view doing) const;
  ncclResult_t ask_state();
  void release(ncclResult_t (*end)(ncclComm_t));

  const Stream& stream_;
  int rank_;
  ncclComm_t handle_ = nullptr;
  std::future<void> released_;
};

}  // namespace baton::cuda

#include "comm/cuda/communicator.h"

#include <cstdlib>
#include <set>
#include <utility>

#include "common/log.h"
#include "kernels/cuda/poll.h"

namespace baton::cuda {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): NCCL takes these settings in no other way
void set_environment(int rank, std::span<const BusId> gpus, std::span<const int> hosts) {
  ::unsetenv("NCCL_COMM_BLOCKING");  // it would override the configuration, and so undo the deadlines
  std::set<std::pair<int, BusId>> distinct;
  for (size_t other = 0; other < gpus.size(); ++other) distinct.emplace(hosts[other], gpus[other]);
  const bool shared = distinct.size() < gpus.size();
  // On one host NCCL has no need to listen on the network.
  if (distinct.begin()->first == distinct.rbegin()->first)
    ::setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/shared);
  if (!shared) return;
  // NCCL refuses two ranks on one GPU, unless it believes them to be on different hosts.
  ::setenv("NCCL_HOSTID", fmt::format("baton-rank-{}", rank).c_str(), 1);
  ::setenv("NCCL_NET", "Socket", 1);
  if (rank == 0) {
    log::warning(
        "some ranks share a GPU: that is slow, NCCL does not support it, and it is only for checking");
  }
}
// NOLINTEND(concurrency-mt-unsafe)

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return ncclFloat32;
    case DType::kBFloat16: return ncclBfloat16;
    case DType::kFloat16: return ncclFloat16;
    case DType::kInt32:
    case DType::kInt8: break;
  }
  return ncclInt32;
}

}  // namespace

Communicator::Communicator(const Stream& stream, Bootstrap& ranks, std::span<const BusId> gpus,
                           std::span<const int> hosts)
    : stream_(stream), rank_(ranks.rank()) {
  constexpr std::string_view kDoing = "connecting the ranks";
  set_environment(rank_, gpus, hosts);
  ncclUniqueId id{};
  if (rank_ == 0) throw_if_failed(ncclGetUniqueId(&id), kDoing);
  id = ranks.gather(id).front();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    settle(ncclCommInitRankConfig(&handle_, ranks.size(), id, rank_, &config), kDoing);
  } catch (...) {
    abort();
    if (released_.valid()) released_.wait_for(kGrace);
    throw;
  }
}

Communicator::~Communicator() {
  // An abort could cut off data that a slower rank has yet to receive, so a proper end is tried first.
  if (handle_ != nullptr) {
    ncclResult_t state = ncclCommFinalize(handle_);
    if (state == ncclInProgress) poll_until(kGrace, [&] { return (state = ask_state()) != ncclInProgress; });
    release(state == ncclSuccess ? ncclCommDestroy : ncclCommAbort);
  }
  if (released_.valid()) released_.wait_for(kGrace);
}

void Communicator::all_gather(std::byte* parts, size_t part_bytes) {
  settle(ncclAllGather(parts + rank_ * part_bytes, parts, part_bytes, ncclUint8, handle_, stream_.handle()),
         "queueing an all-gather");
}

void Communicator::sum(std::byte* terms, size_t bytes, DType dtype) {
  settle(ncclAllReduce(terms, terms, bytes / size_of(dtype), nccl_type(dtype), ncclSum, handle_,
                       stream_.handle()),
         "queueing an all-reduce");
}

void Communicator::check() { throw_if_failed(ask_state(), "exchanging tensors"); }

void Communicator::abort() {
  if (handle_ != nullptr) release(ncclCommAbort);
}

// A thread of NCCL's launches the call. Until it has, nothing else may go on the stream.
void Communicator::settle(ncclResult_t state, std::string_view doing) {
  const auto timeout = stream_.options().timeout;
  if (state == ncclInProgress &&
      !poll_until(timeout, [&] { return (state = ask_state()) != ncclInProgress; })) {
    throw PeerTimeout(fmt::format("another rank did not answer within {} ms while NCCL was {} on rank {}",
                                  timeout.count(), doing, rank_));
  }
  throw_if_failed(state, doing);
}

void Communicator::throw_if_failed(ncclResult_t state, std::string_view doing) const {
  if (state == ncclSuccess || state == ncclInProgress) return;
  const std::string_view detail = ncclGetLastError(nullptr);
  const std::string message =
      fmt::format("NCCL failed on rank {} while {}: {} ({})", rank_, doing, ncclGetErrorString(state),
                  detail.empty() ? "NCCL_DEBUG=WARN may tell more" : detail);
  if (state == ncclRemoteError) throw PeerTimeout(message);
  throw DeviceError(message);
}

ncclResult_t Communicator::ask_state() {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(handle_, &state);
  return asked == ncclSuccess ? state : asked;
}

// Destroy and abort both block for as long as a graph holds the communicator's work, so they get a thread
// that can be left behind. An abort stops the kernels before it blocks.
void Communicator::release(ncclResult_t (*end)(ncclComm_t)) {
  std::packaged_task<void()> task(
      [end, handle = std::exchange(handle_, nullptr), ordinal = stream_.options().ordinal] {
        cudaSetDevice(ordinal);
        end(handle);
      });
  released_ = task.get_future();
  std::thread(std::move(task)).detach();
}

}  // namespace baton::cuda

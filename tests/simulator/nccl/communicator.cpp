#include "tests/simulator/nccl/communicator.h"

#include <unistd.h>

#include <cstdlib>
#include <thread>
#include <utility>

#include "tests/simulator/runtime/services.h"

namespace baton::sim::nccl {
namespace {

void require_success(cudaError_t code) {
  if (code != cudaSuccess) refuse(ncclUnhandledCudaError, "Cuda failure '{}'", cudaGetErrorString(code));
}

int thread_device() {
  int device = 0;
  require_success(cudaGetDevice(&device));
  return device;
}

std::string identify_gpu(int device) {
  char bus[32] = {};
  require_success(cudaDeviceGetPCIBusId(bus, sizeof bus, device));
  char name[64] = {};
  ::gethostname(name, sizeof name - 1);
  const char* host = std::getenv("NCCL_HOSTID");  // NOLINT(concurrency-mt-unsafe)
  return fmt::format("{} {}", bus, host == nullptr ? name : host);
}

/// After a fault, a stream never lets go of its work.
bool has_faulted() {
  size_t free = 0, total = 0;
  return cudaMemGetInfo(&free, &total) != cudaSuccess;
}

}  // namespace

Communicator::Communicator(const ncclUniqueId& id, int rank, int ranks)
    : device_(thread_device()), shared_(std::make_shared<Shared>(id, rank, ranks, identify_gpu(device_))) {
  start([this] { return shared_->room.is_complete(); });
}

void Communicator::begin(Collective collective, cudaStream_t stream) {
  require_ready();
  if (finalized_) refuse(ncclInvalidUsage, "the communicator is finalized");
  if (stream_ != nullptr && stream != stream_) {
    refuse(ncclInvalidUsage, "a communicator on two streams is not simulated");
  }
  if (thread_device() != device_) refuse(ncclInvalidUsage, "the communicator is of device {}", device_);
  collective.check(shared_->room);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  require_success(cudaStreamIsCapturing(stream, &capture));
  collective.captured = capture != cudaStreamCaptureStatusNone;
  collective.number = ++calls_;
  stream_ = stream;
  forbid_launches(stream, fmt::format("{} is in progress", collective.name()));
  start([this, collective] {
    launch(collective);
    return true;
  });
}

void Communicator::begin_finalizing() {
  require_ready();
  if (std::exchange(finalized_, true)) refuse(ncclInvalidArgument, "the communicator is finalized");
  start([this] { return is_released(); });
}

ncclResult_t Communicator::poll() {
  if (error_ != ncclSuccess || !finish_) return error_;
  try {
    if (++polls_ < 2 || !finish_()) return ncclInProgress;
  } catch (const Refusal& refusal) {
    error_ = refusal.code;
    throw;
  }
  finish_ = nullptr;
  return ncclSuccess;
}

void Communicator::require_ready() const {
  if (error_ != ncclSuccess) refuse(error_, "the communicator has failed, and can only be aborted");
  if (finish_)
    refuse(ncclInvalidArgument, "ncclCommGetAsyncError has not yet reported the last call's success");
}

void Communicator::abort() {
  shared_->aborted = true;
  forbid_launches(stream_, {});
}

void Communicator::await_release() const {
  while (!is_released()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

void Communicator::start(std::function<bool()> finish) {
  finish_ = std::move(finish);
  polls_ = 0;
}

void Communicator::launch(const Collective& collective) {
  const auto run = [shared = shared_, collective](Machine& machine) {
    if (shared->aborted) return;
    collective.run(shared->room, [&] {
      machine.pause();
      return !shared->aborted;
    });
  };
  forbid_launches(stream_, {});
  const int pollers_device = thread_device();
  cudaSetDevice(device_);
  const cudaError_t code = enqueue(stream_, {collective.name(), run, kKernelMicroseconds});
  cudaSetDevice(pollers_device);
  require_success(code);
}

bool Communicator::is_released() const { return shared_.use_count() == 1 || has_faulted(); }

}  // namespace baton::sim::nccl

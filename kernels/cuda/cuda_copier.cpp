#include "kernels/cuda/cuda_copier.h"

#include <cstring>

#include "common/errors.h"
#include "kernels/cuda/byte_copies.h"
#include "kernels/cuda/poll.h"
#include "kernels/cuda/sharing.h"

namespace baton::cuda {
namespace {

// Each query takes a lock of the driver's that the launching thread needs too.
constexpr std::chrono::microseconds kSpin{50};

bool ends_within(Clock::duration timeout, const Event& event, std::string_view doing) {
  const auto ended = [&] {
    const cudaError_t state = cudaEventQuery(event.get());
    if (state != cudaErrorNotReady) check(state, doing);
    return state == cudaSuccess;
  };
  return poll_until(timeout, ended, kSpin);
}

/// Its few blocks go before those that a long kernel has yet to start.
cudaStream_t create_urgent_stream() {
  int least = 0, greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "creating a stream");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest), "creating a stream");
  return stream;
}

class CudaMark final : public Mark {
 public:
  explicit CudaMark(const Stream& stream) : ordinal_(stream.options().ordinal), event_(make_event()) {
    BATON_CHECK(!stream.capturing());
    check(cudaEventRecord(event_.get(), stream.handle()), "running its kernels");
  }
  ~CudaMark() override { cudaSetDevice(ordinal_); }

  bool wait(Deadline deadline) override {
    check(cudaSetDevice(ordinal_), "taking on a thread");
    const Deadline now = Clock::now();
    return ends_within(std::max(deadline, now) - now, event_, "running its kernels");
  }

 private:
  int ordinal_;
  Event event_;
};

class CudaCopier final : public Copier {
 public:
  CudaCopier(const Stream& main, std::shared_ptr<SideThreads> side)
      : main_(main), side_(std::move(side)), stream_(create_urgent_stream()), copied_(make_event()) {}
  ~CudaCopier() override { cudaSetDevice(side_->options().ordinal); }

  bool on_host() const override { return false; }

  Buffer allocate_staging(size_t bytes) override {
    side_->enter();
    const SideThreads::Turn turn = side_->take_turn();
    return side_->release_aside(Stream::allocate_pinned(std::max<size_t>(bytes, 1)));
  }

  void copy(std::span<const Copy> copies) override {
    side_->require_no_stray_copy();
    if (copies.empty()) return;
    side_->enter();
    bool ended = false;
    try {
      queue_copies(stream_.get(), copies);
      check(cudaEventRecord(copied_.get(), stream_.get()), "copying memory");
      ended = ends_within(side_->options().timeout, copied_, "copying memory");
    } catch (const DeviceError&) {
      side_->abandon_copy(stream_.get());
      throw;
    }
    if (!ended) side_->abandon_copy(stream_.get());
    side_->require_no_stray_copy();
  }

  void queue(std::span<const Copy> copies) override { queue_copies(main_.handle(), copies); }

  MemoryHandle share(const Buffer& buffer, size_t bytes) override {
    side_->enter();
    const SideThreads::Turn turn = side_->take_turn();
    return {.bytes = export_handle(buffer, bytes)};
  }

  Buffer open(const MemoryHandle& handle, size_t bytes) override {
    if (!seal_) seal_ = allocate_staging(sizeof(Seal));
    side_->enter();
    const Import import = import_handle(*side_, handle.bytes, bytes);
    std::memset(seal_.get(), 0, sizeof(Seal));
    copy(std::array{Copy{seal_.get(), import.seal, sizeof(Seal)}});
    if (std::memcmp(seal_.get(), &import.expected, sizeof(Seal)) != 0) {
      throw DeviceError("the other process's memory reads wrongly from this GPU; peer access may be faulty");
    }
    return import.buffer;
  }

  Buffer open_foreign(std::string_view handle, size_t bytes) override {
    side_->enter();
    return import_foreign(side_, handle, bytes);
  }

  FileDescriptor dma_buf(const Buffer& buffer, size_t bytes) override {
    side_->enter();
    const SideThreads::Turn turn = side_->take_turn();
    return export_dma_buf(buffer, bytes);
  }

 private:
  const Stream& main_;
  std::shared_ptr<SideThreads> side_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Event copied_;
  Buffer seal_;  // where an opened buffer's is read to
};

}  // namespace

std::shared_ptr<Copier> make_copier(const Stream& stream, std::shared_ptr<SideThreads> side) {
  side->enter();
  return std::make_shared<CudaCopier>(stream, std::move(side));
}

std::shared_ptr<Mark> make_mark(const Stream& stream) { return std::make_shared<CudaMark>(stream); }

}  // namespace baton::cuda

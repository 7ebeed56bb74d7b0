// Collectives between two GPUs or more: which way each tensor goes, and what happens when a rank stays away.
#include <mutex>

#include "comm/cuda/communicator.h"
#include "comm/cuda/one_shot.h"
#include "comm/cuda/packing.h"
#include "comm/cuda/trial.h"
#include "comm/staging_slots.h"
#include "common/log.h"
#include "kernels/cuda/poll.h"

namespace baton::cuda {
namespace {

constexpr std::chrono::seconds kTrialDeadline{5};

size_t padded_bytes(const Tensor& tensor) { return tensor.rows * tensor.stride * size_of(tensor.dtype); }

class CudaCollectives final : public Collectives, private Peers {
 public:
  CudaCollectives(Device& device, Bootstrap& ranks, std::span<const BusId> gpus, std::span<const int> hosts,
                  size_t tensor_bytes)
      : device_(device),
        stream_(stream_of(device)),
        rank_(ranks.rank()),
        size_(ranks.size()),
        slots_(device, tensor_bytes),
        scratch_(stream_.scratch().first(std::ranges::min(ranks.gather(stream_.scratch().size())))),
        nccl_(stream_, ranks, gpus, hosts) {
    stream_.watch(this);
  }

  // Freeing memory waits for the GPU, so no kernel may be left waiting for a peer.
  ~CudaCollectives() override {
    stream_.watch(nullptr);
    if (!drain(stream_, kGrace)) stop();
  }

  /// All ranks get the same answer: why it is not used, or nothing.
  std::string start_one_shot(Bootstrap& ranks, std::span<const BusId> gpus) {
    auto one_shot = std::make_unique<OneShot>(stream_);
    std::string objection = one_shot->connect(ranks, gpus);
    if (objection.empty()) objection = ranks.vote(compare_with_nccl(*one_shot, ranks));
    if (objection.empty()) {
      one_shot_ = std::move(one_shot);
    } else {
      one_shot->disconnect(ranks);
    }
    return objection;
  }

  /// NCCL connects, and takes memory, at the first use of each algorithm, and it chooses those by size.
  void warm_up(size_t tensor_bytes) {
    guarded([&] {
      const size_t most = std::min(scratch_.size(), size_ * round_up<size_t>(tensor_bytes, 64));
      for (size_t bytes = most; bytes >= size_t{16} * size_; bytes /= 4) {
        nccl_.all_gather(scratch_.data(), bytes / size_ / 16 * 16);
        nccl_.sum(scratch_.data(), bytes, DType::kInt32);
        if (!stream_.options().exact) nccl_.sum(scratch_.data(), bytes, DType::kBFloat16);
      }
    });
    const Trial trial(device_, rank_, size_);
    run_through_nccl(trial);
    if (trial.results() != trial.expected()) {
      throw DeviceError(fmt::format(
          "NCCL delivered wrong bytes to rank {}; where peer access is faulty, NCCL_P2P_DISABLE=1 may help",
          rank_));
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Tensor stage(Device&, DType dtype, int rows, int cols, Split split) override {
    const Tensor staged = slots_.current(dtype, rows, cols);
    if (split.columns.empty() && !split.summed && padded_bytes(staged) > 0) {
      cuda::check(cudaMemsetAsync(staged.data, 0, padded_bytes(staged), stream_.handle()), "clearing memory");
    }
    return staged;
  }

  void all_gather(const Tensor& staged, Split split) override {
    slots_.advance();
    if (padded_bytes(staged) == 0) return;
    guarded([&] {
      if (one_shot_ && !split.summed) {
        const Shares shares = Shares::of(staged, split, rank_, size_);
        if (OneShot::takes(shares)) return one_shot_->all_gather(shares);
      }
      exchange_through_nccl(staged, split);
    });
  }

 private:
  void exchange_through_nccl(const Tensor& staged, Split split) {
    if (split.summed) return nccl_.sum(staged.data, padded_bytes(staged), staged.dtype);
    // All terms but one are zero, so a sum of integers keeps every bit.
    if (split.columns.empty()) return nccl_.sum(staged.data, padded_bytes(staged), DType::kInt32);

    const Shares shares = Shares::of(staged, split, rank_, size_);
    const size_t rows_at_once = scratch_.size() / size_ / shares.slice_rows(0, 1).part_bytes();
    BATON_CHECK(rows_at_once > 0);
    for (size_t first = 0; first < shares.rows; first += rows_at_once) {
      const Shares some = shares.slice_rows(first, std::min(rows_at_once, shares.rows - first));
      pack(stream_, some, scratch_.data());
      nccl_.all_gather(scratch_.data(), some.part_bytes());
      unpack(stream_, some, scratch_.data());
    }
  }

  void run_through_nccl(const Trial& trial) {
    guarded(
        [&] { trial.run([&](const Tensor& tensor, Split split) { exchange_through_nccl(tensor, split); }); });
    stream_.wait();
  }

  /// This rank's objection, if it has one. It leaves the stream idle.
  std::string compare_with_nccl(OneShot& one_shot, Bootstrap& ranks) {
    const Trial theirs(device_, rank_, size_), ours(device_, rank_, size_);
    run_through_nccl(theirs);
    ranks.barrier();
    ours.run([&](const Tensor& tensor, Split split) {
      one_shot.all_gather(Shares::of(tensor, split, rank_, size_));
    });
    if (!drain(stream_, std::min<Clock::duration>(kTrialDeadline, stream_.options().timeout))) {
      one_shot.abort();
      stream_.wait();
      return "what the other GPUs wrote to its memory did not arrive in time";
    }
    return ours.results() == theirs.results() ? "" : "its result differs from NCCL's";
  }

  void check() override {
    guarded([&] { nccl_.check(); });
  }

  void give_up() override {
    guarded([&] {
      // Asked before NCCL is aborted: after that, ranks that were only held up would be missed too.
      std::string missing;
      if (one_shot_) {
        one_shot_->abort();
        drain(stream_, kGrace / 2);
        missing = one_shot_->missing_ranks();
      }
      const auto timeout = stream_.options().timeout.count();
      throw PeerTimeout(
          missing.empty()
              ? fmt::format(
                    "another rank did not join an NCCL exchange within {} ms, or the GPU of rank {} hangs",
                    timeout, rank_)
              : fmt::format("{} did not join an exchange within {} ms", missing, timeout));
    });
  }

  /// The first failure ends all exchanges. What they leave is garbage, so every later wait fails too.
  void guarded(const std::function<void()>& action) {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    try {
      action();
    } catch (...) {
      failure_ = std::current_exception();
      stop();
      throw;
    }
  }

  void stop() {
    if (one_shot_) one_shot_->abort();
    nccl_.abort();
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(stream_.handle(), &capture);
    if (capture == cudaStreamCaptureStatusNone) drain(stream_, kGrace);
  }

  Device& device_;
  Stream& stream_;
  int rank_, size_;
  StagingSlots slots_;
  std::span<std::byte> scratch_;  // as large on every rank, so that all cut a tensor alike
  Communicator nccl_;
  std::unique_ptr<OneShot> one_shot_;
  std::mutex mutex_;  // threads that upload also wait, and so call check and give_up
  std::exception_ptr failure_;
};

BusId bus_id(int ordinal) {
  BusId id{};
  check(cudaDeviceGetPCIBusId(id.data(), id.size(), ordinal), "describing itself");
  return id;
}

}  // namespace
}  // namespace baton::cuda

baton::Collectives* baton_cuda_make_collectives(baton::Device& gpu, baton::Collectives& host,
                                                const baton::GpuCollectivesOptions& options) {
  using namespace baton;
  if (host.size() > cuda::kMostRanks) {
    reject("--tensor-parallel-size is {}; expected at most {} on GPUs", host.size(), cuda::kMostRanks);
  }
  cuda::Bootstrap ranks(host);
  const std::vector<cuda::BusId> gpus = ranks.gather(cuda::bus_id(cuda::stream_of(gpu).options().ordinal));
  const std::vector<int> hosts = ranks.gather(options.host);
  const bool one_host = std::ranges::min(hosts) == std::ranges::max(hosts);
  auto collectives = std::make_unique<cuda::CudaCollectives>(gpu, ranks, gpus, hosts, options.tensor_bytes);
  const std::string objection = options.one_shot && one_host ? collectives->start_one_shot(ranks, gpus) : "";
  collectives->warm_up(options.tensor_bytes);
  if (host.rank() != 0) return collectives.release();

  if (!one_host) {
    log::info("all exchanges go through NCCL, as the ranks are on several hosts");
  } else if (!options.one_shot) {
    log::info("all exchanges go through NCCL, as --disable-custom-all-reduce asks");
  } else if (!objection.empty()) {
    log::warning("all exchanges go through NCCL, as the one-shot all-gather was dropped: {}", objection);
  } else {
    log::info("exchanges of up to {} KiB a rank use the one-shot all-gather, and larger ones NCCL",
              kOneShotBytes >> 10);
  }
  return collectives.release();
}

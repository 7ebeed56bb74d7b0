// The only file that includes mpi.h.
#include "launch/mpi/plugin.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "comm/collectives.h"

namespace baton::mpi {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kSpin = 2ms, kLongestNap = 2ms;

/// MPI takes calls from one thread at a time.
std::mutex& turn() {
  static std::mutex mutex;
  return mutex;
}

std::string describe(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.data();
}

void check(int code, const char* doing) {
  if (code != MPI_SUCCESS)
    throw std::runtime_error(std::string("MPI cannot ") + doing + ": " + describe(code));
}

/// MPI's own waits have no deadline, and keep a core busy for as long as they last.
void await(MPI_Request& request, std::chrono::milliseconds limit) {
  Clock::duration waited{};
  for (Clock::time_point last = Clock::now();;) {
    int done = 0;
    std::unique_lock lock(turn());
    if (const int code = MPI_Test(&request, &done, MPI_STATUS_IGNORE); code != MPI_SUCCESS) {
      const std::string reason = describe(code);
      lock.unlock();
      std::this_thread::sleep_for(1s);  // so that the engine first hears which rank has died
      throw PeerTimeout("an exchange through MPI failed: " + reason);
    }
    lock.unlock();
    if (done != 0) return;
    if (std::chrono::floor<std::chrono::milliseconds>(waited) >= limit) {
      throw PeerTimeout("another host did not join an exchange within " + std::to_string(limit.count()) +
                        " ms");
    }
    if (waited < kSpin) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, kLongestNap));
    }
    // A long gap means that the job was suspended.
    const Clock::time_point now = Clock::now();
    waited += std::min<Clock::duration>(now - std::exchange(last, now), 1s);
  }
}

class Communicator : public World {
 public:
  explicit Communicator(MPI_Comm handle) : handle_(handle) {
    MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(handle_, &rank_);
    MPI_Comm_size(handle_, &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_gather(std::byte* parts, std::span<const size_t> sizes, std::chrono::milliseconds limit) override {
    counts_.clear();
    offsets_.clear();
    for (size_t offset = 0; const size_t bytes : sizes) {
      if (offset + bytes > INT_MAX)
        throw std::runtime_error("an exchange exceeds MPI's 2 GiB; lower --max-num-batched-tokens");
      counts_.push_back(static_cast<int>(bytes));
      offsets_.push_back(static_cast<int>(std::exchange(offset, offset + bytes)));
    }
    MPI_Request request = MPI_REQUEST_NULL;
    {
      const std::lock_guard lock(turn());
      check(MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, parts, counts_.data(), offsets_.data(),
                            MPI_BYTE, handle_, &request),
            "begin an exchange");
    }
    await(request, limit);
  }

  int first_on_host() const override {
    MPI_Comm host = MPI_COMM_NULL;
    check(MPI_Comm_split_type(handle_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host),
          "tell the hosts apart");
    int first = rank_;
    check(MPI_Bcast(&first, 1, MPI_INT, 0, host), "reach the ranks of this host");
    MPI_Comm_free(&host);
    return first;
  }

  std::unique_ptr<ProcessGroup> split(std::optional<int> colour) override {
    MPI_Comm group = MPI_COMM_NULL;
    check(MPI_Comm_split(handle_, colour.value_or(MPI_UNDEFINED), rank_, &group), "form a group");
    return colour ? std::make_unique<Communicator>(group) : nullptr;
  }

  void finish() override {
    turn().lock();
    MPI_Finalize();
  }

 protected:
  MPI_Comm handle_;

 private:
  int rank_ = 0, size_ = 0;
  std::vector<int> counts_, offsets_;  // MPI reads them until the exchange has ended
};

/// For one meeting. Those of a server last as long as its processes.
class Duplicate final : public Communicator {
 public:
  using Communicator::Communicator;
  ~Duplicate() override { MPI_Comm_free(&handle_); }
};

/// A rank that fails must not wait for the others: it is its exit that makes the launcher end them.
void finish_at_exit(int status, void*) {
  int finished = 0;
  MPI_Finalized(&finished);
  if (status == 0 && finished == 0) MPI_Finalize();
}

void start_unless_started() {
  const std::lock_guard lock(turn());
  int started = 0, finished = 0, provided = 0;
  MPI_Finalized(&finished);
  if (finished != 0) throw std::runtime_error("the ranks cannot meet, since the program has finalised MPI");
  MPI_Initialized(&started);
  if (started != 0) return;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "start");
  ::on_exit(finish_at_exit, nullptr);
}

}  // namespace
}  // namespace baton::mpi

baton::mpi::World* baton_mpi_start() {
  int provided = MPI_THREAD_SINGLE;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS ||
      provided < MPI_THREAD_SERIALIZED) {
    throw std::runtime_error("MPI cannot start with MPI_THREAD_SERIALIZED");
  }
  return new baton::mpi::Communicator(MPI_COMM_WORLD);
}

baton::ProcessGroup* baton_mpi_join(std::chrono::milliseconds limit) {
  using namespace baton::mpi;
  start_unless_started();
  auto handle = std::make_unique<MPI_Comm>(MPI_COMM_NULL);
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Comm_idup(MPI_COMM_WORLD, handle.get(), &request), "form a group");
  try {
    await(request, limit);
  } catch (const baton::PeerTimeout&) {
    std::ignore = handle.release();  // MPI may yet write to it
    throw std::runtime_error(
        "the ranks did not meet: under a launcher, every rank must make the same object");
  }
  return new Duplicate(*handle);
}

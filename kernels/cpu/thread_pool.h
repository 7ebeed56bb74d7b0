// The compute threads of one rank.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "common/futex.h"

namespace baton::cpu {

/// The calling thread is one of them. Between jobs the others spin briefly, then sleep.
///
/// The caller posts a job by writing one cache line, whatever the number of threads. A job ends when its
/// items are done, not when its threads are: one that is asleep or has lost its core holds up nobody, unless
/// it is inside an item.
class ThreadPool {
 public:
  /// `seats` holds the CPUs that each thread keeps to, the caller first, or nothing.
  explicit ThreadPool(int threads, std::span<const std::vector<int>> seats = {});
  ~ThreadPool();

  int size() const { return static_cast<int>(members_.size()); }

  /// Calls work(item, thread) once for each item in [0, count), and returns when all are done. Each thread
  /// goes through a contiguous share in order, then takes the far half of what another has left. Only threads
  /// below `count` take part, and any of them may end up with no item. `work` must not throw.
  template <class Work>
  void for_each(int count, const Work& work) {
    run(count, &work, [](const void* context, int item, int thread) {
      (*static_cast<const Work*>(context))(item, thread);
    });
  }

  /// From inside an item, on that thread: what it should prefetch whenever it next has to wait. A core reads
  /// only so fast, so a decode step lasts as long as its reads, plus any time in which none is under way.
  void prefetch_when_idle(int thread, uintptr_t begin, uintptr_t end) {
    members_[thread].wanted = {begin / kPage * kPage, end};
  }
  /// The same for that many runs of memory at once, each `stride` bytes after the one before.
  void prefetch_when_idle(int thread, uintptr_t begin, uintptr_t end, int runs, uintptr_t stride) {
    members_[thread].wanted = {begin, end, runs, stride};
  }

 private:
  static constexpr uintptr_t kPage = 4096;

  struct Prefetch {
    uintptr_t next = 0, end = 0;
    int runs = 0;  // none: one run, several pages at a time
    uintptr_t stride = 0;

    void step();
  };

  using Call = void (*)(const void* context, int item, int thread);

  /// The items [begin, end) of the job with this number. It is one word, so a thread that comes too late for
  /// a job can never take an item of the next.
  struct alignas(8) Items {
    uint32_t job;
    uint16_t begin, end;

    bool operator==(const Items&) const = default;
  };

  /// Threads poll `items`. They read the rest only while they hold an item, which keeps the job from ending.
  struct alignas(128) Posting {
    std::atomic<Items> items{};
    Call call = nullptr;
    const void* context = nullptr;
    int first_item = 0;
  };

  struct alignas(128) Member {
    std::atomic<Items> left{};  // of an older job until somebody takes from this thread's share
    std::atomic<int> done{0};   // of its share, while that is split among threads
    alignas(64) Prefetch wanted;
    alignas(64) std::atomic<bool> asleep{false};
    Futex bell;
  };

  struct alignas(128) Tally {
    std::atomic<int> done{0};
  };

  void run(int count, const void* context, Call call);
  void serve(int thread);
  void stop();
  template <class Done>
  bool spin(int thread, const Done& done);
  Items await_job(int thread, Items last);
  void work(Items job, int thread);
  template <class Split>
  std::optional<Items> take(Items job, int owner, const Split& split);
  std::optional<int> steal(Items job, int thread);
  void report(Items job, int item, int count);
  int threads_for(Items job) const;

  Posting posted_;
  Futex finished_;                      // counts what reaches the top of the tree, over all jobs
  alignas(128) uint32_t expected_ = 0;  // its value when the caller's job has ended
  alignas(128) std::atomic<bool> ending_{false};
  std::vector<Member> members_;
  std::vector<Tally> tallies_;  // the inner nodes of the tree that finished shares are counted in
  std::vector<std::jthread> threads_;
};

}  // namespace baton::cpu

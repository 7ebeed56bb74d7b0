// The compute threads of one rank.
#pragma once

#include <atomic>
#include <span>
#include <thread>
#include <vector>

#include "common/futex.h"

namespace baton::cpu {

/// The calling thread is one of them. Between jobs the others spin briefly, then sleep.
class ThreadPool {
 public:
  /// `seats` holds the CPUs that each thread keeps to, the caller first, or nothing.
  explicit ThreadPool(int threads, std::span<const std::vector<int>> seats = {});
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  /// Calls work(item, thread) once for each item in [0, count), and returns when all are done. Each thread
  /// goes through a contiguous share in order, then helps its neighbours with theirs. `work` must not throw.
  template <class Work>
  void for_each(int count, const Work& work) {
    run(count, &work, [](const void* context, int item, int thread) {
      (*static_cast<const Work*>(context))(item, thread);
    });
  }

 private:
  using Call = void (*)(const void* context, int item, int thread);
  struct alignas(64) Share {
    std::atomic<int> next{0};
    int end = 0;
  };

  void run(int count, const void* context, Call call);
  void work(int thread);
  void serve(int thread);

  Futex started_;        // jobs so far; publishes the job and the shares
  Futex finished_;       // the sum, over the other threads, of the jobs that each has finished
  Call call_ = nullptr;  // null tells the threads to end
  const void* context_ = nullptr;
  std::vector<Share> shares_;
  std::vector<std::jthread> threads_;
};

}  // namespace baton::cpu

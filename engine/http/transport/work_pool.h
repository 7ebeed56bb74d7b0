// A few threads for work that would hold up the I/O thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "common/long_wait.h"

namespace baton::http {

/// Jobs must not throw. While one is in a LongWait, another thread stands in for it; so whoever waits must
/// bound the number that do.
class WorkPool final : LongWait::Pool {
 public:
  /// `capacity` bounds the sum of the sizes of the jobs that wait or run.
  WorkPool(int threads, size_t capacity);
  ~WorkPool() { stop(); }

  /// Queues new work, unless it does not fit.
  [[nodiscard]] bool try_post(size_t size, std::function<void()> job);
  /// Queues the next part of work that was accepted earlier, and so is bounded already.
  void post(std::function<void()> job);

  /// Returns when no job is left, or at `deadline`.
  void wait_until_idle(std::chrono::steady_clock::time_point deadline);
  /// Waits for the jobs that are running. The others, and later ones, never run.
  void stop();

 private:
  struct Job {
    size_t size;
    std::function<void()> run;
  };
  void work();
  void on_wait_begun() override;
  void on_wait_ended() override;
  bool stopping() override;

  const int width_;
  const size_t capacity_;
  std::mutex mutex_;
  std::condition_variable job_posted_, job_done_;
  std::deque<Job> jobs_;
  size_t used_ = 0;
  int running_ = 0;
  int waiting_ = 0;  // of those
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace baton::http

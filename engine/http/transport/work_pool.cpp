#include "engine/http/transport/work_pool.h"

#include <pthread.h>

#include <utility>

namespace baton::http {

WorkPool::WorkPool(int threads, size_t capacity) : width_(threads), capacity_(capacity) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
}

bool WorkPool::try_post(size_t size, std::function<void()> job) {
  {
    const std::lock_guard lock(mutex_);
    if (stopped_ || size > capacity_ - used_) return false;
    used_ += size;
    jobs_.push_back({size, std::move(job)});
  }
  job_posted_.notify_one();
  return true;
}

void WorkPool::post(std::function<void()> job) { static_cast<void>(try_post(0, std::move(job))); }

void WorkPool::wait_until_idle(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  job_done_.wait_until(lock, deadline, [this] { return running_ == 0 && (jobs_.empty() || stopped_); });
}

void WorkPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  job_posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void WorkPool::on_wait_begun() {
  const std::lock_guard lock(mutex_);
  ++waiting_;
  if (!stopped_ && std::ssize(threads_) < width_ + waiting_) threads_.emplace_back([this] { work(); });
  job_posted_.notify_one();
}

void WorkPool::on_wait_ended() {
  const std::lock_guard lock(mutex_);
  --waiting_;
}

bool WorkPool::stopping() {
  const std::lock_guard lock(mutex_);
  return stopped_;
}

void WorkPool::work() {
  LongWait::join(*this);
  pthread_setname_np(pthread_self(), "baton-http-work");
  std::unique_lock lock(mutex_);
  while (true) {
    job_posted_.wait(lock, [this] { return stopped_ || (!jobs_.empty() && running_ - waiting_ < width_); });
    if (stopped_) return;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    ++running_;
    lock.unlock();
    std::exchange(job.run, nullptr)();
    lock.lock();
    --running_;
    used_ -= job.size;
    job_done_.notify_all();
  }
}

}  // namespace baton::http

#include "engine/guidance/mask_threads.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace baton {

struct MaskThreads::Shared {
  struct Queued {
    std::weak_ptr<Work> work;
    std::shared_ptr<size_t> left;  // of its batch
  };

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      posted.wait(lock, [this] { return closed || !queue.empty(); });
      if (closed) return;
      const Queued next = std::move(queue.front());
      queue.pop_front();
      ++busy;
      lock.unlock();
      if (const std::shared_ptr<Work> work = next.work.lock()) (*work)();
      lock.lock();
      --busy;
      if (closed) rested.notify_all();
      if (--*next.left == 0 && !closed) ring();
    }
  }

  std::function<void()> ring;
  std::mutex mutex;
  std::condition_variable posted, rested;
  std::deque<Queued> queue;
  std::vector<std::thread> threads;
  int busy = 0;
  bool closed = false;
};

MaskThreads::MaskThreads(int count, int nice, std::function<void()> ring)
    : count_(count), nice_(nice), shared_(std::make_shared<Shared>()) {
  shared_->ring = std::move(ring);
}

MaskThreads::~MaskThreads() {
  std::unique_lock lock(shared_->mutex);
  shared_->closed = true;
  shared_->posted.notify_all();
  const bool idle =
      shared_->rested.wait_for(lock, std::chrono::seconds(1), [this] { return shared_->busy == 0; });
  lock.unlock();
  for (std::thread& thread : shared_->threads) idle ? thread.join() : thread.detach();
}

void MaskThreads::post(std::span<const std::shared_ptr<Work>> batch) {
  if (batch.empty()) return;
  while (std::ssize(shared_->threads) < count_) {
    shared_->threads.emplace_back([shared = shared_, nice = nice_] {
      ::pthread_setname_np(::pthread_self(), "baton-masks");
      if (nice != 0) ::setpriority(PRIO_PROCESS, ::gettid(), nice);
      shared->serve();
    });
  }
  const auto left = std::make_shared<size_t>(batch.size());
  {
    const std::lock_guard lock(shared_->mutex);
    std::erase_if(shared_->queue,
                  [](const Shared::Queued& queued) { return queued.work.expired() && *queued.left == 1; });
    for (const std::shared_ptr<Work>& work : batch) shared_->queue.push_back({work, left});
  }
  batch.size() == 1 ? shared_->posted.notify_one() : shared_->posted.notify_all();
}

}  // namespace baton

#include "kernels/cpu/thread_pool.h"

#include <algorithm>

#include "common/errors.h"
#include "common/placement.h"
#include "kernels/tensor.h"

namespace baton::cpu {
namespace {

using namespace std::chrono_literals;

// Longer than the serial work inside and between steps, so that a busy pool never pays for a wake-up.
constexpr auto kSpin = 1000us;
constexpr int kNeighbours = 3;

// These waits are for our own threads. If one hangs, the engine sees no progress and ends the process.
void wait_while(Futex& word, uint32_t seen) {
  while (!word.wait_while(seen, kSpin, Clock::now() + 1h)) {
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads, std::span<const std::vector<int>> seats) : shares_(threads) {
  BATON_CHECK(threads >= 1);
  try {
    for (int thread = 1; thread < threads; ++thread) {
      threads_.emplace_back([this, thread, seat = seats.empty() ? std::vector<int>() : seats[thread]] {
        if (!seat.empty()) keep_to(seat);
        serve(thread);
      });
    }
  } catch (const std::system_error& error) {
    started_.add(1);
    reject("cannot start {} compute threads ({}); lower --threads", threads, error.what());
  }
  if (!seats.empty()) keep_to(seats[0]);
}

ThreadPool::~ThreadPool() {
  call_ = nullptr;
  started_.add(1);
}

void ThreadPool::run(int count, const void* context, Call call) {
  if (count <= 1 || size() == 1) {
    for (int item = 0; item < count; ++item) call(context, item, 0);
    return;
  }
  call_ = call;
  context_ = context;
  for (int thread = 0; thread < size(); ++thread) {
    const Range share = even_share(count, size(), thread);
    shares_[thread].next.store(share.begin, std::memory_order_relaxed);
    shares_[thread].end = share.end;
  }
  const uint32_t all_finished = started_.add(1) * (size() - 1);
  work(0);
  for (uint32_t seen = 0; (seen = finished_.load()) != all_finished;) wait_while(finished_, seen);
}

void ThreadPool::work(int thread) {
  for (int step = 0; step < std::min(size(), 1 + kNeighbours); ++step) {
    Share& share = shares_[(thread + step) % size()];
    for (int item = 0; (item = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
      call_(context_, item, thread);
    }
  }
}

void ThreadPool::serve(int thread) {
  for (uint32_t jobs = 0;; ++jobs) {
    wait_while(started_, jobs);
    if (call_ == nullptr) return;
    work(thread);
    finished_.add(1);
  }
}

}  // namespace baton::cpu

#include "kernels/cpu/thread_pool.h"

#include <gmock/gmock.h>
#include <pthread.h>

#include <csignal>
#include <ctime>
#include <latch>
#include <random>

#include "common/host.h"

namespace baton::cpu {
namespace {

using namespace std::chrono_literals;

/// Runs `work(thread)` once on each thread: no item ends before all have begun.
template <class Work>
void on_every_thread(ThreadPool& pool, const Work& work) {
  std::latch all(pool.size());
  pool.for_each(pool.size(), [&](int, int thread) {
    work(thread);
    all.arrive_and_wait();
  });
}

TEST(ThreadPool, RunsEachItemOnceAndNoThreadTwiceAtATime) {
  for (const int threads : {1, 2, 7, 64}) {
    ThreadPool pool(threads);
    std::mt19937 random(threads);
    std::vector<int> busy(threads);
    for (int job = 0; job < 1500; ++job) {
      const int count = job == 700 ? 140'000 : static_cast<int>(random() % (job % 3 == 0 ? 300 : 9));
      const int yielding = static_cast<int>(random() % 200);
      std::vector<int> runs(count);
      pool.for_each(count, [&](int item, int thread) {
        const int alone = ++busy.at(thread) == 1 && thread < count ? 1 : 100;
        if (item % 200 == yielding) std::this_thread::yield();
        runs.at(item) += alone;
        --busy[thread];
      });
      ASSERT_EQ(runs, std::vector(count, 1)) << threads << " threads, job " << job;
    }
  }
}

TEST(ThreadPool, IdleThreadsSleepAndAllWakeForALargeJob) {
  ThreadPool pool(64);
  std::vector<clockid_t> clocks(pool.size());
  const auto cpu_time = [&] {
    int64_t sum = 0;
    for (const clockid_t clock : std::span(clocks).subspan(2)) {
      timespec time{};
      ::clock_gettime(clock, &time);
      sum += time.tv_sec * 1'000'000'000 + time.tv_nsec;
    }
    return sum;
  };
  for (int round = 0; round < 2; ++round) {
    on_every_thread(pool, [&](int thread) { ::pthread_getcpuclockid(::pthread_self(), &clocks[thread]); });
    // Jobs of two items go on all the while, and must leave the other threads in peace.
    const Deadline deadline = Clock::now() + 30s;
    for (int64_t before = -1; std::exchange(before, cpu_time()) != before;) {
      ASSERT_LT(Clock::now(), deadline);
      for (const Deadline end = Clock::now() + 20ms; Clock::now() < end;) pool.for_each(2, [](int, int) {});
    }
  }
}

TEST(ThreadPool, TheOthersTakeOverTheShareOfASlowThread) {
  ThreadPool pool(5);
  std::latch others(99);
  pool.for_each(100, [&](int item, int) { item == 40 ? others.wait() : others.count_down(); });
  EXPECT_TRUE(others.try_wait());
}

TEST(ThreadPool, AThreadThatHasLostItsCoreHoldsUpNoJob) {
  static std::atomic<bool> frozen;
  ThreadPool pool(2);
  pthread_t other{};
  on_every_thread(pool, [&](int thread) {
    if (thread == 1) other = ::pthread_self();
  });
  const auto previous = std::signal(SIGUSR1, [](int) {
    for (frozen = true; frozen;) ::sched_yield();
  });
  ::pthread_kill(other, SIGUSR1);
  while (!frozen) std::this_thread::yield();
  std::vector<int> threads(50, -1);
  pool.for_each(50, [&](int item, int thread) { threads[item] = thread; });
  frozen = false;
  std::signal(SIGUSR1, previous);
  EXPECT_THAT(threads, testing::Each(0));
}

TEST(ThreadPool, EachThreadKeepsToItsSeat) {
  std::jthread([] {
    const std::vector<int> cpus = allowed_cpus();
    const std::vector<std::vector<int>> seats{{cpus.back()}, {cpus.front()}, cpus};
    ThreadPool pool(3, seats);
    std::vector<std::vector<int>> seen(3);
    on_every_thread(pool, [&](int thread) { seen[thread] = allowed_cpus(); });
    EXPECT_EQ(seen, seats);
  }).join();
}

}  // namespace
}  // namespace baton::cpu

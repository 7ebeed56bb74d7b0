// The first part of every wait between threads or processes.
#pragma once

#include <sched.h>

#include <chrono>

namespace baton {

/// Tells the core that this thread is polling.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Polls until `done()`, and returns false if that takes longer than `limit`. Every few microseconds it
/// yields its core to any other thread that is ready to run.
template <class Done>
bool spin_until(const Done& done, std::chrono::nanoseconds limit) {
  constexpr int kPollsPerYield = 64;
  if (done()) return true;
  const auto start = std::chrono::steady_clock::now();
  for (auto now = start; now - start < limit; now = std::chrono::steady_clock::now()) {
    for (int i = 0; i < kPollsPerYield; ++i) {
      if (done()) return true;
      relax();
    }
    ::sched_yield();
  }
  return false;
}

}  // namespace baton

#include "common/futex.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "common/spin.h"

namespace baton {

// A writer changes value_ and then reads sleepers_; a waiter does the reverse. All four accesses are
// sequentially consistent, so at least one side sees the other and no wake-up is lost.
void Futex::store(uint32_t value) {
  value_.store(value);
  wake_sleepers();
}

uint32_t Futex::add(uint32_t amount) {
  const uint32_t value = value_.fetch_add(amount) + amount;
  wake_sleepers();
  return value;
}

void Futex::wake_sleepers() {
  if (sleepers_.load() != 0) ::syscall(SYS_futex, &value_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

bool Futex::wait_while(uint32_t seen, std::chrono::microseconds spin, Deadline deadline) {
  if (load() != seen) return true;
  const Clock::duration patience =
      std::min<Clock::duration>(spin, deadline - std::min(deadline, Clock::now()));
  if (spin_until([&] { return load() != seen; }, patience)) return true;
  sleepers_.fetch_add(1);
  for (Deadline now; value_.load() == seen && (now = Clock::now()) < deadline;) {
    const auto left = std::chrono::nanoseconds(deadline - now).count();
    const timespec timeout{.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
    ::syscall(SYS_futex, &value_, FUTEX_WAIT, seen, &timeout, nullptr, 0);
  }
  sleepers_.fetch_sub(1);
  return load() != seen;
}

}  // namespace baton

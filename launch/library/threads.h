// Threads and waits of a library, which is a guest in its process.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "baton/start_options.h"
#include "common/futex.h"

namespace baton {

/// A thread that takes no signal but those of a crash, and nor do the threads that it starts. So the
/// program's handlers run on the program's threads, and a closed socket is only an error.
std::thread start_quiet_thread(std::function<void()> body);

/// Now and `time` later, without overflow.
Deadline deadline_after(std::chrono::milliseconds time);

inline constexpr std::chrono::milliseconds kHookInterval{50};

/// Waits until `ready`, or returns false at the deadline. It lets go of the lock to call `hook`, and does not
/// hold it if that throws.
template <class Ready>
bool await(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, Ready ready,
           const WaitHook& hook, Deadline deadline = Deadline::max()) {
  while (!changed.wait_until(lock, std::min(deadline, Clock::now() + kHookInterval), ready)) {
    if (Clock::now() >= deadline) return false;
    if (!hook) continue;
    lock.unlock();
    hook();
    lock.lock();
  }
  return true;
}

/// The thread that calls the program's code, so it has the program's signal mask. Several threads may wait
/// for it, and it may be the one that destroys this object.
class CallbackThread {
 public:
  CallbackThread() = default;
  CallbackThread(const CallbackThread&) = delete;
  CallbackThread& operator=(const CallbackThread&) = delete;
  ~CallbackThread();

  /// `body` must not throw, and must keep this object alive.
  void start(std::function<void()> body);
  bool is_current() const { return id_ == std::this_thread::get_id(); }
  bool ended() const { return ended_; }
  /// Not for the thread itself. In a forked process, which does not have the thread, it returns at once.
  void join(const WaitHook& hook);

 private:
  void announce_end();

  pid_t process_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> ended_ = false;
  std::atomic<std::thread::id> id_;
  std::thread thread_;
};

}  // namespace baton

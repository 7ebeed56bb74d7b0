#include "launch/library/threads.h"

#include <unistd.h>

#include <csignal>

namespace baton {

std::thread start_quiet_thread(std::function<void()> body) {
  return std::thread([body = std::move(body)] {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int crash : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP})
      sigdelset(&blocked, crash);
    ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    body();
  });
}

Deadline deadline_after(std::chrono::milliseconds time) {
  return Clock::now() + std::clamp<std::chrono::milliseconds>(time, {}, std::chrono::years(100));
}

CallbackThread::~CallbackThread() {
  if (thread_.joinable()) thread_.detach();  // the body has just let go of the last reference
}

void CallbackThread::start(std::function<void()> body) {
  const std::lock_guard lock(mutex_);
  process_ = ::getpid();
  thread_ = std::thread([this, body = std::move(body)] {
    id_ = std::this_thread::get_id();
    try {
      body();
    } catch (...) {  // a callback may have called pthread_exit
      announce_end();
      throw;
    }
    announce_end();
  });
}

void CallbackThread::announce_end() {
  id_ = std::thread::id();  // a later thread may get the same
  const std::lock_guard lock(mutex_);
  ended_ = true;
  changed_.notify_all();
}

void CallbackThread::join(const WaitHook& hook) {
  if (process_ != ::getpid()) return;
  std::unique_lock lock(mutex_);
  await(changed_, lock, [this] { return ended_.load(); }, hook);
  if (thread_.joinable()) thread_.join();
}

}  // namespace baton

#include "launch/shutdown.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <vector>

#include "common/errors.h"
#include "common/futex.h"
#include "common/log.h"

namespace baton {
namespace {

constexpr int kGraceSeconds = 3;
constexpr int kForever = -1;
/// Wrappers such as `timeout` send one signal twice: to the process, and to its group.
constexpr std::chrono::milliseconds kEchoTime{20};

/// The first of `descriptors` that is readable, or -1 when the time is up.
int await_readable(std::initializer_list<int> descriptors, int milliseconds) {
  std::vector<pollfd> watched;
  for (const int descriptor : descriptors) watched.push_back({.fd = descriptor, .events = POLLIN});
  while (::poll(watched.data(), watched.size(), milliseconds) < 0) BATON_CHECK(errno == EINTR);
  for (const pollfd& one : watched) {
    if (one.revents != 0) return one.fd;
  }
  return -1;
}

FileDescriptor block_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return FileDescriptor(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

struct Pending {
  bool interrupt = false;
  /// Not a queued one, by which rank 0 of a job passes on what we may have had too.
  bool terminate = false;
};

Pending take_signals(const FileDescriptor& signals) {
  Pending pending;
  for (signalfd_siginfo signal{}; ::read(signals.get(), &signal, sizeof signal) > 0;) {
    pending.interrupt |= signal.ssi_signo == SIGINT;
    pending.terminate |= signal.ssi_signo == SIGTERM && signal.ssi_code != SI_QUEUE;
  }
  return pending;
}

}  // namespace

Shutdown::Shutdown()
    : signals_(block_stop_signals()),
      drain_asked_(::eventfd(0, EFD_CLOEXEC)),
      requested_(::eventfd(0, EFD_CLOEXEC)),
      finished_(::eventfd(0, EFD_CLOEXEC)) {
  if (!signals_ || !drain_asked_ || !requested_ || !finished_) throw_errno("cannot watch for signals");
  thread_ = std::thread([this] { watch(); });
}

Shutdown::~Shutdown() {
  ::eventfd_write(finished_.get(), 1);
  thread_.join();
}

int Shutdown::request(int status) {
  // A signal to all processes kills the ranks of a job that is starting, which is then no failure. A failure
  // during a drain is one.
  const bool signalled = (await_readable({signals_.get()}, 0) >= 0 || signalled_) && !draining_;
  if (int settled = kRunning; !status_.compare_exchange_strong(settled, signalled ? 0 : status))
    return settled;
  if (status_ == 0) log::info("shutting down");
  source_.request_stop();
  ::eventfd_write(requested_.get(), 1);
  return status_;
}

int Shutdown::wait() const {
  await_readable({requested_.get()}, kForever);
  return status_;
}

bool Shutdown::wait_for_drain() const {
  return await_readable({requested_.get(), drain_asked_.get()}, kForever) == drain_asked_.get();
}

void Shutdown::watch() {
  if (await_readable({finished_.get(), requested_.get(), signals_.get()}, kForever) == signals_.get()) {
    signalled_ = true;
    if (drain_seconds_ > 0 && !take_signals(signals_).interrupt) watch_drain();
    request(0);
  }
  if (await_readable({finished_.get()}, kGraceSeconds * 1000) >= 0) return;
  log::warning("still busy {} s after being asked to end; exiting now", kGraceSeconds);
  ::_exit(status_);
}

/// Returns when the end is due.
void Shutdown::watch_drain() {
  std::this_thread::sleep_for(kEchoTime);
  if (take_signals(signals_).interrupt) return;
  const double limit = drain_seconds_;
  log::info("draining{}; another signal ends at once",
            std::isinf(limit) ? "" : fmt::format(" for up to {} s", limit));
  draining_ = true;
  ::eventfd_write(drain_asked_.get(), 1);
  for (const Clock::time_point began = Clock::now();;) {
    const double left = limit - std::chrono::duration<double>(Clock::now() - began).count();
    if (left <= 0)
      return log::warning("open requests are cut short after {} s (--timeout-graceful-shutdown)", limit);
    const int milliseconds = static_cast<int>(std::ceil(1000 * std::min(left, 3600.0)));
    const int ready = await_readable({finished_.get(), requested_.get(), signals_.get()}, milliseconds);
    if (ready >= 0 && ready != signals_.get()) return;
    if (const Pending pending = take_signals(signals_); pending.interrupt || pending.terminate) return;
  }
}

}  // namespace baton

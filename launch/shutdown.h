// How the program learns that it should end.
#pragma once

#include <atomic>
#include <stop_token>
#include <thread>

#include "common/files.h"

namespace baton {

/// Turns SIGINT and SIGTERM into a stop request. It blocks them in the calling thread, and so in all threads
/// started later: make it before any other thread.
///
/// Once a drain is allowed, the first SIGTERM asks for that instead. The end is then requested when the drain
/// is done, when its time is up, or by another signal.
///
/// Ending has a deadline too. If this object is still there a few seconds after the request, because a name
/// lookup or a long step will not return, the process exits on the spot and the workers die with it.
class Shutdown {
 public:
  Shutdown();
  ~Shutdown();

  std::stop_token token() const { return source_.get_token(); }
  /// Asks to end, as a signal does. Returns the exit status, which the first request settles. Any thread may
  /// call.
  int request(int status);
  /// Sleeps until the end is requested, and returns the exit status.
  int wait() const;

  /// A drain may take `seconds`, which may be infinite. 0 allows none.
  void allow_drain(double seconds) { drain_seconds_ = seconds; }
  /// Sleeps until a drain or the end is requested. True for a drain.
  bool wait_for_drain() const;

 private:
  static constexpr int kRunning = -1;

  void watch();
  void watch_drain();

  FileDescriptor signals_, drain_asked_, requested_, finished_;  // a signalfd and three eventfds
  std::stop_source source_;
  std::atomic<int> status_ = kRunning;
  std::atomic<double> drain_seconds_ = 0;
  std::atomic<bool> signalled_ = false, draining_ = false;
  std::thread thread_;
};

}  // namespace baton

// A rank's process, as the executor holds it: its own child, or one that a launcher such as mpirun started.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "comm/control_socket.h"

namespace baton {

class RankProcess {
 public:
  virtual ~RankProcess() = default;

  /// On its own host.
  virtual pid_t pid() const = 0;
  /// Its reports arrive here, and the other end closes when it is gone.
  virtual const ControlSocket& control() const = 0;
  virtual void order(std::string_view bytes, std::span<const int> descriptors) {
    control().send(bytes, descriptors);
  }

  /// Whether a signal such as SIGSTOP has stopped it.
  virtual bool stopped() const = 0;
  /// Makes it end. Does not wait.
  virtual void kill() = 0;
  /// The same, and says how it went: "was killed by SIGSEGV", "exited with status 1".
  virtual const std::string& reap() = 0;
  /// Once it is reaped: whether a signal ended it that is not one of a crash.
  virtual bool killed_from_outside() const { return false; }
};

/// One on another host, which shares no memory with the engine. It counts as stopped while it is silent.
class DistantRank : public RankProcess {
 public:
  /// Numeric.
  virtual const std::string& address() const = 0;
  /// Until it is killed, its count goes to `progress` and its outputs to `on_answer`, from another thread.
  virtual void listen(Futex& progress, std::function<void(std::string)> on_answer) = 0;
  /// Passes on what the other ranks read in the queue.
  virtual void relay(std::string_view step) = 0;
};

}  // namespace baton

// A worker's process, as its parent holds it.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>

#include "comm/control_socket.h"

namespace baton {

class ChildProcess {
 public:
  /// Runs `program` as "baton worker --rank N". It inherits standard output and error, its control socket,
  /// and no other descriptor. A worker has the kernel kill it when the *thread* that started it ends, so that
  /// thread must outlive this object. Throws InputError naming the program.
  ChildProcess(const std::filesystem::path& program, int rank);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Kills it, and waits until it is gone. A worker holds nothing that needs saving.
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  const ControlSocket& control() const { return control_; }

  /// Whether a signal such as SIGSTOP has stopped it.
  bool stopped() const;
  /// Does not wait.
  void kill() const;
  /// Kills it unless it is ending already, waits until it is gone, and says how it went:
  /// "was killed by SIGSEGV", "exited with status 1".
  const std::string& reap();
  /// Once it is reaped: whether a signal ended it that is not one of a crash.
  bool killed_from_outside() const { return killed_from_outside_; }

 private:
  ChildProcess(const std::filesystem::path& program, int rank, std::pair<ControlSocket, ControlSocket> ends);

  ControlSocket control_;
  pid_t pid_;
  std::optional<std::string> ending_;
  bool killed_from_outside_ = false;
};

}  // namespace baton

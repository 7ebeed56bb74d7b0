// A worker's process, as its parent holds it.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>

#include "engine/executor/rank_process.h"

namespace baton {

/// A status from waitpid: "was killed by SIGSEGV", "exited with status 1".
std::string describe_ending(int status);

class ChildProcess final : public RankProcess {
 public:
  /// Runs `program` as "baton worker --rank N". It inherits standard output and error, its control socket,
  /// and no other descriptor. A worker has the kernel kill it when the *thread* that started it ends, so that
  /// thread must outlive this object. Throws InputError naming the program.
  ChildProcess(const std::filesystem::path& program, int rank);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Kills it, and waits until it is gone. A worker holds nothing that needs saving.
  ~ChildProcess() override;

  pid_t pid() const override { return pid_; }
  const ControlSocket& control() const override { return control_; }
  bool stopped() const override;
  void kill() override;
  /// Waits until it is gone.
  const std::string& reap() override;
  bool killed_from_outside() const override { return killed_from_outside_; }

 private:
  ChildProcess(const std::filesystem::path& program, int rank, std::pair<ControlSocket, ControlSocket> ends);

  ControlSocket control_;
  pid_t pid_;
  std::optional<std::string> ending_;
  bool killed_from_outside_ = false;
};

}  // namespace baton

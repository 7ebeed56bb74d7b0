#include "engine/executor/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

#include "common/errors.h"
#include "kernels/plugin.h"
#include "worker/process/control.h"

namespace baton {
namespace {

/// posix_spawn does not copy the parent's page tables, and is safe in a process with threads.
pid_t spawn_worker(const std::filesystem::path& program, int rank, int control) {
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, control, kControlDescriptor);
  static_assert(kCudaPluginDescriptor == kControlDescriptor + 1);
  const int plugin = cuda_plugin_file();
  if (plugin >= 0) ::posix_spawn_file_actions_adddup2(&files, plugin, kCudaPluginDescriptor);
  ::posix_spawn_file_actions_addclosefrom_np(&files,
                                             (plugin >= 0 ? kCudaPluginDescriptor : kControlDescriptor) + 1);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  sigaddset(&blocked, SIGTERM);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &blocked);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  const std::string number = std::to_string(rank);
  std::array<const char*, 5> arguments{"baton", "worker", "--rank", number.c_str(), nullptr};
  pid_t pid = 0;
  const int error = ::posix_spawn(&pid, program.c_str(), &files, &attributes,
                                  const_cast<char**>(arguments.data()), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    reject("cannot start rank {} from {}: {}", rank, program.string(),
           std::generic_category().message(error));
  }
  return pid;
}

}  // namespace

std::string describe_ending(int status) {
  if (WIFEXITED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const char* name = ::sigabbrev_np(WTERMSIG(status));
  return name ? fmt::format("was killed by SIG{}", name)
              : fmt::format("was killed by signal {}", WTERMSIG(status));
}

ChildProcess::ChildProcess(const std::filesystem::path& program, int rank)
    : ChildProcess(program, rank, ControlSocket::make_pair()) {}

ChildProcess::ChildProcess(const std::filesystem::path& program, int rank,
                           std::pair<ControlSocket, ControlSocket> ends)
    : control_(std::move(ends.first)), pid_(spawn_worker(program, rank, ends.second.descriptor())) {}

ChildProcess::~ChildProcess() { reap(); }

bool ChildProcess::stopped() const {
  siginfo_t change{};
  return !ending_ && ::waitid(P_PID, pid_, &change, WSTOPPED | WNOHANG | WNOWAIT) == 0 && change.si_pid != 0;
}

void ChildProcess::kill() {
  // Where the host program ignores SIGCHLD, or reaps every child, the id may be another process's by now.
  siginfo_t change{};
  if (!ending_ && ::waitid(P_PID, pid_, &change, WEXITED | WNOHANG | WNOWAIT) == 0) ::kill(pid_, SIGKILL);
}

const std::string& ChildProcess::reap() {
  if (ending_) return *ending_;
  kill();
  int status = 0;
  pid_t reaped = 0;
  do {
    reaped = ::waitpid(pid_, &status, 0);
  } while (reaped < 0 && errno == EINTR);
  constexpr std::array kCrashes{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
  killed_from_outside_ = WIFSIGNALED(status) && std::ranges::count(kCrashes, WTERMSIG(status)) == 0;
  return ending_.emplace(reaped == pid_ ? describe_ending(status) : "has ended");
}

}  // namespace baton

#include "engine/executor/child_process.h"

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

#include "common/children.h"
#include "common/errors.h"
#include "kernels/plugin.h"
#include "worker/process/control.h"

namespace baton {
namespace {

pid_t spawn_worker(const std::filesystem::path& program, int rank, int control) {
  static_assert(kControlDescriptor == kFirstPassedDescriptor &&
                kCudaPluginDescriptor == kControlDescriptor + 1);
  std::vector descriptors{control};
  if (const int plugin = cuda_plugin_file(); plugin >= 0) descriptors.push_back(plugin);
  try {
    return spawn_child(program, {"worker", "--rank", std::to_string(rank)}, descriptors,
                       fmt::format("cannot start rank {} from {}", rank, program.string()));
  } catch (const std::system_error& error) {
    throw InputError(error.what());
  }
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
  if (!ending_) kill_child(pid_);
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

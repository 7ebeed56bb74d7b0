#include "common/children.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

namespace baton {

// posix_spawn does not copy the parent's page tables, and is safe in a process with threads.
pid_t spawn_child(const std::string& program, const std::vector<std::string>& arguments,
                  std::span<const int> descriptors, const std::string& what) {
  std::vector<const char*> words{"baton"};
  words.reserve(arguments.size() + 2);
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  int next = kFirstPassedDescriptor;
  for (const int descriptor : descriptors) ::posix_spawn_file_actions_adddup2(&files, descriptor, next++);
  ::posix_spawn_file_actions_addclosefrom_np(&files, next);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  sigaddset(&blocked, SIGTERM);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &blocked);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int error =
      ::posix_spawn(&pid, program.c_str(), &files, &attributes, const_cast<char**>(words.data()), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::system_error(error, std::generic_category(), what);
  return pid;
}

bool kill_child(pid_t pid) {
  siginfo_t change{};
  if (::waitid(P_PID, pid, &change, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
  ::kill(pid, SIGKILL);
  return true;
}

}  // namespace baton

// The processes that an engine starts: its workers and its grammar compilers.
#pragma once

#include <sys/types.h>

#include <span>
#include <string>
#include <vector>

namespace baton {

inline constexpr int kFirstPassedDescriptor = 3;

/// Runs `program` as "baton ARGUMENTS". It has no standard input, and inherits standard output and error,
/// `descriptors` as kFirstPassedDescriptor and up, and no other. None may lie below its new number. It starts
/// with SIGINT and SIGTERM blocked, since signals to the process group are its parent's to handle.
/// Throws std::system_error, as "<what>: <reason>".
pid_t spawn_child(const std::string& program, const std::vector<std::string>& arguments,
                  std::span<const int> descriptors, const std::string& what);

/// Does not wait. Where the host program ignores SIGCHLD, or reaps every child, the id may be another
/// process's by now: then it sends nothing, and returns false.
bool kill_child(pid_t pid);

}  // namespace baton

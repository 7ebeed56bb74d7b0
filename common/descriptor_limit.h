// How many files and sockets this process may hold.
#pragma once

#include <sys/resource.h>

#include <cstddef>

namespace baton {

/// Raises the soft limit to the hard one, and returns what then holds.
inline size_t raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  return ::setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace baton

// What this process may use of the machine: inside a container, often far less than the machine has.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace baton {

/// The CPUs in the calling thread's affinity mask, in ascending order.
std::vector<int> allowed_cpus();

/// A physical core.
struct Core {
  int node = 0;           // NUMA
  std::vector<int> cpus;  // those of its hyperthreads that may be used
};

/// Where the limits are read. Tests present another machine by replacing both.
struct Host {
  std::filesystem::path root = "/";  // holds proc/ and sys/
  std::vector<int> cpus = allowed_cpus();

  /// The physical cores among `cpus`, in the order of their nodes.
  std::vector<Core> cores() const;

  /// The number of those, or the whole cores of the tightest cgroup quota if that is less.
  /// At least 1.
  int usable_cores() const;

  /// The bytes that can still be taken without swapping or being killed: the least of MemAvailable and, for
  /// each enclosing cgroup, its limit less what it holds and cannot reclaim.
  int64_t available_memory() const;
};

}  // namespace baton

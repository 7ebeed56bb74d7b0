// Which cores and which memory each rank of a host keeps to.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/host.h"

namespace baton {

/// "0-3,8", as taskset writes it.
std::string list_of_cpus(const std::set<int>& numbers);

/// For each rank of this host, over all replicas, the cores to keep to, each named by its first CPU.
/// `threads` has each rank's compute threads, and `cores` is Host::cores().
///
/// Threads that fill the cores get one each, node by node. Otherwise, ranks that divide evenly among several
/// NUMA nodes get a whole node to move in. Otherwise they get no cores, and run anywhere. So no part of the
/// machine is preferred, and servers that know nothing of each other cannot pile up in one corner of it.
std::vector<std::vector<int>> place_ranks(std::span<const Core> cores, std::span<const int> threads);

/// What one rank makes of the cores that it was given.
struct Seating {
  std::vector<std::vector<int>> compute;  // the CPUs of each compute thread; empty: not pinned
  std::vector<int> others;                // the CPUs of every other thread: all of the rank's nodes
  std::vector<int> nodes;                 // for its memory; empty on a host with only one

  /// One line for the log.
  std::string describe() const;
};

/// Cores in `given` that are not among `cores` are left out.
Seating seat_threads(std::span<const Core> cores, std::span<const int> given, int threads);

/// From now on, memory that the calling thread and its new threads touch first comes from `seating.nodes`,
/// unless numactl has set a policy. New threads of the process start on `seating.others`, not on the CPUs of
/// the thread that makes them. A child process does inherit those.
void settle(const Seating& seating);

/// Keeps the calling thread to these CPUs. Where the system refuses, it stays as it was.
void keep_to(std::span<const int> cpus);

}  // namespace baton

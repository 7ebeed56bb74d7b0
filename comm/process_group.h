// Processes, on any hosts, that pass each other bytes. MPI is the implementation; see launch/mpi/plugin.cpp.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>

namespace baton {

/// All members make the same calls, in the same order.
class ProcessGroup {
 public:
  virtual ~ProcessGroup() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// `parts` holds one part for each member, end to end, and this member's is in place. Fills in the others.
  /// Throws PeerTimeout when a member is gone, or has kept it waiting for `limit`.
  virtual void all_gather(std::byte* parts, std::span<const size_t> sizes,
                          std::chrono::milliseconds limit) = 0;
};

}  // namespace baton

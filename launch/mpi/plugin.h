// All that baton asks of MPI. It lies in libbaton_mpi.so, which only a launched rank loads.
#pragma once

#include <memory>
#include <optional>

#include "comm/process_group.h"

namespace baton::mpi {

/// The ranks of the job. Any thread may call all_gather, here or on a group; the rest is for the thread that
/// started it.
class World : public ProcessGroup {
 public:
  /// The lowest rank on this one's host.
  virtual int first_on_host() const = 0;
  /// All ranks call it together. Each gets the group of those with its `colour`, or null if it has none.
  virtual std::unique_ptr<ProcessGroup> split(std::optional<int> colour) = 0;
  /// Waits for all ranks to call it. A call by another thread, in progress or later, never returns.
  virtual void finish() = 0;
};

}  // namespace baton::mpi

/// Initialises MPI. Throws std::runtime_error.
extern "C" baton::mpi::World* baton_mpi_start();

/// For a program that holds the library: all ranks, in a group that is apart from the program's own. Unless
/// the program has initialised MPI, this does, and ends it when the program exits with status 0. Throws
/// std::runtime_error, also when a rank has not called within `limit`.
extern "C" baton::ProcessGroup* baton_mpi_join(std::chrono::milliseconds limit);

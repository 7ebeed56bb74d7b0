// Whether mpirun or srun started this process, and what then becomes of `baton serve`.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "comm/control_socket.h"
#include "comm/process_group.h"

namespace baton::mpi {

struct Launch {
  int rank = 0, size = 1;

  bool operator==(const Launch&) const = default;
};

/// Reads the launcher's variables through `variable`, which is like getenv. One task of srun is no job, and
/// neither are tasks that it gave no means to find each other.
std::optional<Launch> find_launch(const std::function<const char*(const char*)>& variable);
/// The same for this process.
std::optional<Launch> find_launch();

/// Loads it from `folder`, or from beside the program if that is empty. Throws InputError.
void* open_mpi_plugin(const std::filesystem::path& folder = {});
/// Throws InputError unless MPI knows this process as the launcher does.
void check_same_job(const Launch& launch, const ProcessGroup& world);

/// All ranks call it together, and each gets the texts of all, by rank. It waits twice for up to `limit`.
std::vector<std::string> gather_texts(ProcessGroup& ranks, std::string_view own,
                                      std::chrono::milliseconds limit);

/// Turns this process into `baton worker --rank N`. Rank 0 first forks the engine, in which alone it returns,
/// with the line between the two. No other thread may exist yet.
ControlSocket fork_engine_and_become_rank(const Launch& launch);

/// What the ranks of a job tell their hosts apart by.
std::string host_name();

}  // namespace baton::mpi

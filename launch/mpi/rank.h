// The life of a rank that mpirun or srun has started, from MPI's start to its end.
#pragma once

#include <optional>

#include "comm/control_socket.h"
#include "worker/process/worker.h"

namespace baton::mpi {

/// Rank 0's child.
struct EngineProcess {
  pid_t pid = 0;
  ControlSocket line;
};

/// Takes over the process, and serves the job's engine until that lets go. Rank 0 exits as the engine did, so
/// the launcher ends a job that has failed, and passes the status on.
[[noreturn]] void run_rank(int rank, std::optional<EngineProcess> engine, const RunnerFactory& make_runner);

}  // namespace baton::mpi

// A launched rank's side of the dialogue in roll_call.h.
#pragma once

#include <memory>
#include <optional>

#include "comm/collectives.h"
#include "comm/control_socket.h"
#include "comm/shared_memory.h"
#include "launch/mpi/plugin.h"
#include "worker/process/engine_line.h"

namespace baton::mpi {

/// What a rank needs to be a worker.
struct Membership {
  std::unique_ptr<EngineLine> line;
  std::unique_ptr<SharedMemory> exchange;
  std::unique_ptr<ProcessGroup> firsts;
  std::unique_ptr<Collectives> collectives;  // of its replica; they use the two above
};

/// Only rank 0 has `engine`, and gets nothing if that ends first. It is the engine that keeps the time: the
/// others wait until the launcher ends them.
std::optional<Membership> join_job(World& world, const ControlSocket* engine);

}  // namespace baton::mpi

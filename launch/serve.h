// `baton serve` and `baton router`: from a checked command to a running server, and down again.
#pragma once

#include "comm/control_socket.h"
#include "launch/command_line.h"

namespace baton {

/// Serves until SIGINT or SIGTERM, or until a worker fails. Logs what goes wrong, and returns the exit
/// status.
int serve(const ServeCommand& command);

/// The same as the engine of a job whose ranks a launcher has started.
int serve_job(const ServeCommand& command, ControlSocket rank_zero);

/// Routes until SIGINT or SIGTERM. Logs what goes wrong, and returns the exit status.
int route(const RouterCommand& command);

}  // namespace baton

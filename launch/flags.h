// Each command's flags, with their help. The command is filled in as they are read.
#pragma once

#include "launch/command_line.h"
#include "launch/flag_group.h"

namespace baton {

void add_serve_flags(CLI::App& serve, ServeCommand& command);
void add_router_flags(CLI::App& route, RouterCommand& command);
/// With those of the server, which its help leaves out.
void add_bench_flags(CLI::App& bench, BenchCommand& command);

}  // namespace baton

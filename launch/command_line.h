// The program's arguments, as the one thing that they ask for.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/config.h"
#include "engine/http/api_server.h"
#include "launch/bench/options.h"
#include "launch/router/address.h"
#include "launch/router/options.h"

namespace baton {

struct ServeCommand {
  Config config;  // of all replicas together; each one's share of it has been checked
  HttpOptions http;
  int replicas = 1;
  std::optional<router::Address> router;
};

struct RouterCommand {
  router::Options options;  // checked
  std::string log_level = "info";
};

struct BenchCommand {
  bench::Options options;  // checked
  ServeCommand server;     // names no model when only other servers are measured
};

struct WorkerCommand {
  int rank = 0;
};

/// --help and --version.
struct PrintCommand {
  std::string text;
};

using Command = std::variant<ServeCommand, RouterCommand, BenchCommand, WorkerCommand, PrintCommand>;

/// `arguments` come after the program's name. Throws InputError naming the flag at fault.
Command parse_command_line(const std::vector<std::string>& arguments);

}  // namespace baton

// The program's arguments, as the one thing that they ask for.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/config.h"
#include "engine/http/api_server.h"
#include "launch/batch/options.h"
#include "launch/bench/options.h"
#include "launch/chat/options.h"
#include "launch/router/address.h"
#include "launch/router/options.h"

namespace baton {

/// Less than the 30 s after which Kubernetes and Slurm kill, so that what is cut short is told so.
inline constexpr double kDefaultDrainSeconds = 25;

struct ServeCommand {
  Config config;  // of all replicas together; each one's share of it has been checked
  HttpOptions http;
  int replicas = 1;
  std::optional<router::Address> router;
  double drain_seconds = kDefaultDrainSeconds;           // see Shutdown::allow_drain
  std::vector<std::string> notes;                        // for the log, on the flags that have no effect
  std::function<void(const std::string& url)> on_ready;  // for a command that has started the server
  bool log_requests = false;
};

struct RouterCommand {
  router::Options options;  // checked
  http::Access access;
  double drain_seconds = kDefaultDrainSeconds;
  std::string log_level = "info";
  ObservabilityConfig observability;
  bool log_requests = false;
};

struct BenchCommand {
  bench::Options options;  // checked
  ServeCommand server;     // names no model when only other servers are measured
};

struct ChatCommand {
  chat::Options options;
  ServeCommand server;  // names no model when the options have a URL
};

struct BatchCommand {
  batch::Options options;
  ServeCommand server;  // likewise
};

struct DoctorCommand {
  ServeCommand server;  // may name no model
  bool json = false;
  double timeout_seconds = 60;  // of each check
};

struct WorkerCommand {
  int rank = 0;
  bool launched = false;                 // by mpirun or srun
  int engine_pid = 0, engine_line = -1;  // then rank 0's child, and the descriptor of the socket to it
};

/// --help and --version.
struct PrintCommand {
  std::string text;
};

using Command = std::variant<ServeCommand, RouterCommand, BenchCommand, ChatCommand, BatchCommand,
                             DoctorCommand, WorkerCommand, PrintCommand>;

/// `arguments` come after the program's name. Throws InputError naming the flag at fault.
/// `job_size` is the count of ranks, if a launcher has started this process as one.
/// `defaults` holds what `baton serve` takes where no flag says otherwise.
Command parse_command_line(const std::vector<std::string>& arguments, std::optional<int> job_size = {},
                           const Config& defaults = {});

}  // namespace baton

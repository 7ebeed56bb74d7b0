#include <fmt/core.h>

#include <cstdio>

#include "common/errors.h"
#include "engine/guidance/compiler_process.h"
#include "launch/batch/batch.h"
#include "launch/bench/bench.h"
#include "launch/chat/chat.h"
#include "launch/client/terminal.h"
#include "launch/command_line.h"
#include "launch/doctor/doctor.h"
#include "launch/mpi/launcher.h"
#include "launch/mpi/rank.h"
#include "launch/serve.h"
#include "launch/startup.h"
#include "worker/process/worker_main.h"

namespace baton {
namespace {

constexpr int kBadUsage = 2;

client::Serve own_server(const ServeCommand& command) {
  return [&command](const std::string& key, std::function<void(const std::string&)> on_ready) {
    ServeCommand server = command;
    server.http.access.api_keys = {key};
    server.on_ready = std::move(on_ready);
    return serve(server);
  };
}

int run(const ServeCommand& command) {
  const std::optional<mpi::Launch> launch = mpi::find_launch();
  return launch ? serve_job(command, mpi::fork_engine_and_become_rank(*launch)) : serve(command);
}
int run(const RouterCommand& command) { return route(command); }
int run(const BenchCommand& command) {
  ServeCommand server = command.server;
  server.config.log_level = "debug";
  server.config.observability.log_format = "text";  // which the bench reads
  bench::run_bench(command.options, command.server.config, [&server] { return serve(server); });
  return 0;
}
int run(const ChatCommand& command) {
  chat::run_chat(command.options, own_server(command.server));
  return 0;
}
int run(const BatchCommand& command) { return batch::run_batch(command.options, own_server(command.server)); }
int run(const DoctorCommand& command) { return doctor::run_doctor(command); }
int run(const WorkerCommand& command) {
  if (!command.launched) return run_worker_process(command.rank, make_model_runner);
  std::optional<mpi::EngineProcess> engine;
  if (command.engine_pid > 0)
    engine = {command.engine_pid, ControlSocket(FileDescriptor(command.engine_line))};
  mpi::run_rank(command.rank, std::move(engine), make_model_runner);
}
int run(const PrintCommand& command) { return std::fputs(command.text.c_str(), stdout) < 0 ? 1 : 0; }

/// Then rank 0 will not start MPI, and the launcher would let the others wait for it for ever.
bool asks_for_help(const std::vector<std::string>& arguments) {
  try {
    return std::holds_alternative<PrintCommand>(parse_command_line(arguments));
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  try {
    baton::fill_standard_descriptors();
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (argc == 2 && arguments[0] == "grammar") return baton::run_compiler_process();
    const std::optional<baton::mpi::Launch> launch = baton::mpi::find_launch();
    // Only rank 0's flags count. Another rank could not even check them: it may lack the engine's variables.
    if (launch && launch->rank != 0 && argc > 1 && arguments[0] == "serve") {
      if (baton::asks_for_help(arguments)) return 0;
      baton::mpi::fork_engine_and_become_rank(*launch);
    }
    const baton::Command command = baton::parse_command_line(
        arguments, launch ? std::optional(launch->size) : std::nullopt, {.speculative = {.method = "auto"}});
    return std::visit([](const auto& chosen) { return baton::run(chosen); }, command);
  } catch (const std::exception& error) {
    std::fputs(fmt::format("baton: {}\n", baton::client::printable(error.what())).c_str(), stderr);
    return dynamic_cast<const baton::InputError*>(&error) ? baton::kBadUsage : 1;
  }
}

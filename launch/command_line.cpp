// The only file that includes CLI11.
#include "launch/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "common/cluster_key.h"
#include "common/errors.h"
#include "common/log.h"
#include "launch/flags.h"
#include "launch/replica_plan.h"

namespace baton {
namespace {

/// Rewrites what CLI11 does not read: `_` in a flag's name, -tp and -dp, and an empty value after `=`.
std::vector<std::string> normalise(const std::vector<std::string>& arguments) {
  std::vector<std::string> normal;
  bool flags_ended = false;
  for (const std::string& argument : arguments) {
    flags_ended = flags_ended || argument == "--";
    std::string name = argument.substr(0, argument.find('='));
    const std::string rest = argument.substr(name.size());
    if (name == "-tp") name = "--tensor-parallel-size";
    if (name == "-dp") name = "--data-parallel-size";
    if (flags_ended || !name.starts_with("--")) {
      normal.push_back(argument);
      continue;
    }
    std::ranges::replace(name, '_', '-');
    normal.push_back(rest == "=" ? name : name + rest);
    if (rest == "=") normal.emplace_back();
  }
  return normal;
}

/// What CLI11 could not place. A value that follows an unknown flag is only a consequence of it.
void reject_leftovers(const CLI::App& app) {
  const std::vector<std::string> leftovers = app.remaining(true);
  const std::vector<const CLI::App*> used =
      app.get_subcommands([](const CLI::App* sub) { return sub->parsed(); });
  const std::string help = used.empty() ? "baton --help" : "baton " + used[0]->get_name() + " --help";
  for (const std::string& argument : leftovers) {
    if (argument == "--") continue;
    if (argument.starts_with('-'))
      reject("unknown flag {}; see '{}'", argument.substr(0, argument.find('=')), help);
    reject("{} '{}'; see '{}'", used.empty() ? "unknown command" : "unexpected argument", argument, help);
  }
}

std::string help_text(const CLI::App& app) {
  std::string text = app.help();
  constexpr std::string_view kNegation = "{false}";  // CLI11's mark on a flag that turns something off
  for (size_t at = 0; (at = text.find(kNegation, at)) != std::string::npos;) {
    const bool help_follows = text[at + kNegation.size()] == ' ';  // and must stay in its column
    text.replace(at, kNegation.size(), help_follows ? kNegation.size() : 0, ' ');
  }
  return text.ends_with('\n') ? text : text + '\n';
}

void settle_model(const std::string& positional, ModelConfig& model) {
  if (positional.empty()) return;
  if (!model.model.empty() && model.model != positional) {
    reject("the model is given twice: as '{}', and by --model as '{}'", positional, model.model);
  }
  model.model = positional;
}

void divide_job(int size, bool ranks_given, ServeCommand& command) {
  int& ranks = command.config.parallel.tensor_parallel_size;
  if (ranks_given && int64_t{ranks} * command.replicas != size) {
    reject(
        "the launcher started {} rank(s), but --tensor-parallel-size {} at --data-parallel-size {} takes {}; "
        "leave "
        "--tensor-parallel-size out, or make the numbers agree",
        size, ranks, command.replicas, int64_t{ranks} * command.replicas);
  }
  if (command.replicas < 1 || size % command.replicas != 0)
    reject("--data-parallel-size is {}; expected a divisor of the {} rank(s) that the launcher started",
           command.replicas, size);
  ranks = size / command.replicas;
}

void check(const ServeCommand& command) {
  for (const Config& replica : plan_replicas(command.config, command.replicas, 1)) replica.check();
  if (command.http.port < 0 || command.http.port > 65535)
    reject("--port is {}; expected 0 to 65535", command.http.port);
  // A name is judged once it has been looked up.
  const bool remote = command.router && parse_address(command.router->host) &&
                      !is_loopback(command.router->host) && !is_wildcard(command.router->host);
  if (remote && command.config.splitwise.cluster_key.empty()) {
    reject(
        "--router {} is not a loopback address, so it takes the router's --cluster-key (or "
        "BATON_CLUSTER_KEY)",
        command.router->text());
  }
}

void check(const BenchCommand& command) {
  const Config& config = command.server.config;
  command.options.check(!config.model.model.empty());
  log::parse_level(config.log_level);
  if (command.server.replicas != 1 || config.splitwise.enabled() || command.server.router)
    reject("baton bench starts one plain server; start a fleet yourself, and give its --url");
  if (!config.model.model.empty()) return check(command.server);
  if (config.device.profile_steps) reject("--profile needs a MODEL: only baton's own steps can be timed");
}

void hide_all_but(const std::string& heading, CLI::App& command) {
  for (CLI::Option* flag : command.get_options()) {
    if (flag->get_group() != heading && flag->nonpositional()) flag->group("");
  }
}

}  // namespace

void FlagGroup::on_value(const std::string& names, const char* type, const std::string& help,
                         const std::function<void(const std::string&)>& take) {
  const auto take_last = [take](const CLI::results_t& texts) { return take(texts.back()), true; };
  command_.add_option(names, take_last, help)->type_name(type)->take_all()->group(heading_);
}

void FlagGroup::on_each(const std::string& names, const char* type, const std::string& help,
                        const std::function<void(const std::string&)>& take) {
  const auto take_each = [take](const CLI::results_t& texts) {
    return std::ranges::for_each(texts, take), true;
  };
  command_.add_option(names, take_each, help)->type_name(type)->take_all()->group(heading_);
}

void FlagGroup::words(const std::string& names, const char* type, std::vector<std::string>& target,
                      const std::string& help) {
  command_.add_option(names, target, help)->type_name(type)->group(heading_);
}

void FlagGroup::toggle(const std::string& names, bool& target, const std::string& help) {
  command_.add_flag(names, target, help)->take_last()->group(heading_);
}

void FlagGroup::on_flag(const std::string& names, const std::string& help, const std::function<void()>& act) {
  command_.add_flag_callback(names, act, help)->group(heading_);
}

Command parse_command_line(const std::vector<std::string>& arguments, std::optional<int> job_size,
                           const Config& defaults) {
  CLI::App app("baton serves language models: same request, same bits.", "baton");
  app.allow_extras()->require_subcommand(0, 1)->set_help_flag("-h,--help", "Show this help");
  app.set_version_flag("--version", "baton " BATON_VERSION)->description("Show the version");
  app.get_formatter()->column_width(40);

  ServeCommand server{.config = defaults};
  std::string positional_model;
  CLI::App& serve = *app.add_subcommand("serve", "Serve a model over OpenAI's HTTP API");
  serve.add_option("MODEL", positional_model, "A checkpoint's folder, or a Hugging Face hub id")
      ->type_name("");
  add_serve_flags(serve, server);
  serve.footer(
      "Defaults are in brackets. In a flag's name _ and - are alike. 32k is 32000, and 32K is 32768.\n"
      "Example: baton serve HuggingFaceTB/SmolLM2-360M-Instruct -tp 2 --port 8000");

  RouterCommand router;
  CLI::App& route = *app.add_subcommand("router", "Give many servers one address");
  add_router_flags(route, router);
  route.footer("Servers join it with: baton serve MODEL --router HOST:PORT");

  BenchCommand benchmark;
  CLI::App& bench = *app.add_subcommand("bench", "Measure servers beside the machine's limits");
  bench.add_option("MODEL", positional_model, "What to start a server of")->type_name("");
  add_bench_flags(bench, benchmark);
  hide_all_but("Bench", bench);
  bench.footer(
      "It also takes the flags of 'baton serve'. A workload takes other sizes as NAME:REQUESTSxPROMPT+NEW.\n"
      "Example: baton bench HuggingFaceTB/SmolLM2-360M-Instruct --workloads prefill,decode:1x4+32 --profile");

  WorkerCommand worker;
  CLI::App& work = *app.add_subcommand("worker", "One rank of a server, which starts it")->group("");
  FlagGroup worker_flags(work, "Options");
  worker_flags.value("--rank", "N", worker.rank, "Which rank");
  worker_flags.toggle("--launched", worker.launched, "It is a rank of mpirun or srun");
  worker_flags.value("--engine-pid", "PID", worker.engine_pid, "Then, on rank 0, the engine's process");
  worker_flags.value("--engine-line", "FD", worker.engine_line, "And the socket to it");
  work.get_option("--rank")->required();

  std::vector<std::string> reversed = normalise(arguments);
  std::ranges::reverse(reversed);
  try {
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{help_text(app)};
  } catch (const CLI::CallForVersion& version) {
    return PrintCommand{std::string(version.what()) + "\n"};
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }
  reject_leftovers(app);
  if (work.parsed()) return worker;
  if (route.parsed()) {
    router.options.check();
    log::parse_level(router.log_level);
    return router;
  }
  if (bench.parsed()) {
    settle_model(positional_model, benchmark.server.config.model);
    check(benchmark);
    return benchmark;
  }
  if (!serve.parsed()) reject("no command was given; try 'baton serve MODEL', or see 'baton --help'");
  settle_model(positional_model, server.config.model);
  server.config.splitwise.host = server.http.host;
  if (job_size) divide_job(*job_size, serve.count("--tensor-parallel-size") > 0, server);
  check(server);
  return server;
}

}  // namespace baton

// Reads the arguments into a command. The only file that includes CLI11, so it implements FlagGroup too.
#include "launch/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "common/errors.h"
#include "launch/access_flags.h"
#include "launch/command_checks.h"
#include "launch/config_file.h"
#include "launch/flags.h"
#include "launch/spelling.h"
#include "launch/tool_flags.h"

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

std::string help_command(const CLI::App& command) {
  return command.get_parent() == nullptr ? "baton --help" : "baton " + command.get_name() + " --help";
}

/// The commands that the help shows.
std::vector<const CLI::App*> commands_of(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App* sub) { return !sub->get_group().empty(); });
}

std::string unknown_flag(const std::string& flag, const CLI::App& command) {
  const CLI::App& app = command.get_parent() != nullptr ? *command.get_parent() : command;
  for (const CLI::App* other : commands_of(app)) {
    if (other->get_option_no_throw(flag) != nullptr)
      return fmt::format("{} is a flag of 'baton {}'; see '{}'", flag, other->get_name(),
                         help_command(command));
  }
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options())
    names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
  std::string typed = CLI::detail::to_lower(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())));
  if (typed == "tp" || typed == "dp") typed = typed == "tp" ? "tensor-parallel-size" : "data-parallel-size";
  if (const auto meant = nearest_name(typed, names))
    return fmt::format("unknown flag {}; did you mean --{}?", flag, *meant);
  return fmt::format("unknown flag {}; see '{}'", flag, help_command(command));
}

std::string unknown_command(const std::string& word, const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::App* command : commands_of(app)) names.push_back(command->get_name());
  if (const auto meant = nearest_name(CLI::detail::to_lower(word), names))
    return fmt::format("unknown command '{}'; did you mean '{}'?", word, *meant);
  return fmt::format("unknown command '{}'; see '{}'", word, help_command(app));
}

/// What CLI11 could not place. A value that follows an unknown flag is only a consequence of it.
void reject_leftovers(const CLI::App& app) {
  const std::vector<const CLI::App*> used =
      app.get_subcommands([](const CLI::App* sub) { return sub->parsed(); });
  const CLI::App& command = used.empty() ? app : *used[0];
  for (const std::string& argument : app.remaining(true)) {
    if (argument == "--") continue;
    if (argument.starts_with('-'))
      throw InputError(unknown_flag(argument.substr(0, argument.find('=')), command));
    if (used.empty()) throw InputError(unknown_command(argument, app));
    reject("unexpected argument '{}'; see '{}'", argument, help_command(command));
  }
}

/// Gives the file's values to the flags that the command line has left alone, and notes them in `applied`.
void apply_config_file(const std::string& path, CLI::App& command, std::vector<Setting>& applied) {
  const std::vector<CLI::Option*> given =
      command.get_options([](CLI::Option* flag) { return flag->count() > 0; });
  const auto is_given = [&](const std::string& name) {
    return std::ranges::count(given, command.get_option_no_throw(name)) > 0;
  };
  for (const Setting& setting : read_config_file(path)) {
    CLI::Option* flag = command.get_option_no_throw(setting.flag);
    if (flag == nullptr) reject("{}: {}", setting.place, unknown_flag(setting.flag, command));
    if (setting.flag == "--config") reject("{}: a file of --config cannot name another", setting.place);
    if (is_given(setting.flag) || (setting.flag == "--model" && is_given("MODEL"))) continue;
    if (setting.values.empty()) {
      if (setting.flag == "--api-key")
        reject("{}: --api-key has no value, which would leave the port open", setting.place);
      continue;
    }
    flag->clear();
    if (flag->get_allow_extra_args()) {
      flag->add_result(setting.values);
    } else {
      const std::string text = CLI::detail::join(setting.values, ",");
      flag->add_result(flag->get_expected_min() == 0 ? flag->get_flag_value(setting.flag.substr(2), text)
                                                     : text);
    }
    applied.push_back(setting);
  }
}

/// Flags take effect in the order of their declaration, so this must come before the others.
void add_config_flag(CLI::App& command, std::vector<Setting>& applied) {
  FlagGroup(command, "Options")
      .on_value("--config", "FILE", "More flags, in YAML; the command line wins",
                [&](const std::string& path) { apply_config_file(path, command, applied); });
}

/// An error names its flag first. If that has come from a file, it is told where.
InputError located(const std::string& message, const std::vector<Setting>& applied) {
  const size_t begin = std::min(message.find("--"), message.size());
  const std::string flag = message.substr(begin, message.find_first_of(" :;,", begin) - begin);
  const auto setting =
      std::find_if(applied.rbegin(), applied.rend(), [&](const Setting& one) { return one.flag == flag; });
  return InputError(setting == applied.rend() ? message
                                              : fmt::format("{} (from {})", message, setting->place));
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

void hide_all_but(const std::string& heading, CLI::App& command) {
  for (CLI::Option* flag : command.get_options()) {
    if (flag->get_group() != heading && flag->nonpositional()) flag->group("");
  }
}

/// `baton chat`, `batch` or `doctor`.
template <class Tool>
class ToolCommand {
 public:
  ToolCommand(CLI::App& command, void (*add_flags)(CLI::App&, Tool&), const std::string& example,
              const Config& defaults, std::vector<Setting>& from_file)
      : command_(command), tool_{.server = {.config = defaults}} {
    command.add_option("MODEL", model_, "A checkpoint's folder, or a Hugging Face hub id")->type_name("");
    command.preparse_callback([this, add_flags, &from_file](size_t) {  // as for baton bench
      add_config_flag(command_, from_file);
      add_flags(command_, tool_);
      hide_all_but(kToolHeading, command_);
    });
    command.footer("It also takes the flags of 'baton serve'.\nExample: " + example);
  }

  bool parsed() const { return command_.parsed(); }
  Tool settled() {
    settle_model(model_, tool_.server.config.model);
    settle_flags(tool_);
    ServeCommand server = tool_.server;
    if (server.config.model.model.empty())
      server.config.model.model = "none";  // the other flags are checked anyway
    check(server);
    return tool_;
  }

 private:
  CLI::App& command_;
  Tool tool_;
  std::string model_;
};

Command read_command(const std::vector<std::string>& arguments, std::optional<int> job_size,
                     const Config& defaults, std::vector<Setting>& from_file) {
  CLI::App app("baton serves language models: same request, same bits.", "baton");
  app.allow_extras()->require_subcommand(0, 1)->set_help_flag("-h,--help", "Show this help");
  app.set_version_flag("--version", "baton " BATON_VERSION)->description("Show the version");
  app.get_formatter()->column_width(40);

  ServeCommand server{.config = defaults};
  std::string positional_model;
  CLI::App& serve = *app.add_subcommand("serve", "Serve a model over OpenAI's HTTP API");
  serve.add_option("MODEL", positional_model, "A checkpoint's folder, or a Hugging Face hub id")
      ->type_name("");
  add_config_flag(serve, from_file);
  add_serve_flags(serve, server);
  add_access_flags(serve, server.http.access);
  serve.footer(
      "Defaults are in brackets. In a flag's name _ and - are alike. 32k is 32000, and 32K is 32768.\n"
      "Example: baton serve HuggingFaceTB/SmolLM2-360M-Instruct -tp 2 --port 8000");

  RouterCommand router;
  CLI::App& route = *app.add_subcommand("router", "Give many servers one address");
  add_config_flag(route, from_file);
  add_router_flags(route, router);
  add_access_flags(route, router.access);
  route.footer("Servers join it with: baton serve MODEL --router HOST:PORT");

  BenchCommand benchmark;
  CLI::App& bench = *app.add_subcommand("bench", "Measure servers beside the machine's limits");
  bench.add_option("MODEL", positional_model, "What to start a server of")->type_name("");
  // Only when it is used: declaring so many flags takes milliseconds, which every worker's start would pay.
  bench.preparse_callback([&](size_t) {
    add_bench_flags(bench, benchmark);
    hide_all_but("Bench", bench);
  });
  bench.footer(
      "It also takes the flags of 'baton serve'. A workload takes other sizes as NAME:REQUESTSxPROMPT+NEW.\n"
      "Example: baton bench HuggingFaceTB/SmolLM2-360M-Instruct --workloads prefill,decode:1x4+32 --profile");

  ToolCommand chat(*app.add_subcommand("chat", "Talk to a model in the terminal"), add_chat_flags,
                   "baton chat HuggingFaceTB/SmolLM2-360M-Instruct", defaults, from_file);
  ToolCommand batch(
      *app.add_subcommand("batch", "Run a file of requests in OpenAI's batch format")->alias("run-batch"),
      add_batch_flags, "baton batch HuggingFaceTB/SmolLM2-360M-Instruct -i requests.jsonl -o results.jsonl",
      defaults, from_file);
  ToolCommand doctor(*app.add_subcommand("doctor", "Check this machine, and whether a model fits it"),
                     add_doctor_flags, "baton doctor HuggingFaceTB/SmolLM2-360M-Instruct -tp 2", defaults,
                     from_file);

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
  if (chat.parsed()) return chat.settled();
  if (batch.parsed()) return batch.settled();
  if (doctor.parsed()) return doctor.settled();
  if (route.parsed()) {
    check(router);
    settle_access(router.access);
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
  settle_access(server.http.access);
  check(server);
  return server;
}

}  // namespace

void FlagGroup::on_value(const std::string& names, const char* type, const std::string& help,
                         const std::function<void(const std::string&)>& take) {
  const auto take_last = [take](const CLI::results_t& texts) { return take(texts.back()), true; };
  command_.add_option(names, take_last, help)->type_name(type)->take_all()->group(heading_);
}

void FlagGroup::on_switch(const std::string& names, const std::string& help,
                          const std::function<void(bool)>& take) {
  const auto take_last = [=](const CLI::results_t& texts) {
    const std::string text = CLI::detail::to_lower(texts.back());
    if (!text.empty() && text != "true" && text != "false")
      reject("{} is '{}'; expected true, false or no value", names, texts.back());
    return take(text != "false"), true;
  };
  command_.add_option(names, take_last, help)
      ->type_name("[BOOL]")
      ->expected(0, 1)
      ->take_all()
      ->group(heading_);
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

void FlagGroup::on_mention(const std::string& names, const std::function<void()>& act) {
  const auto take = [act](const CLI::results_t&) { return act(), true; };
  command_.add_option(names, take, "")->take_last()->expected(0)->group(heading_);
}

bool FlagGroup::has(const std::string& name) const { return command_.get_option_no_throw(name) != nullptr; }

Command parse_command_line(const std::vector<std::string>& arguments, std::optional<int> job_size,
                           const Config& defaults) {
  std::vector<Setting> from_file;
  try {
    return read_command(arguments, job_size, defaults, from_file);
  } catch (const InputError& error) {
    throw located(error.what(), from_file);
  }
}

}  // namespace baton

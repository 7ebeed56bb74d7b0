#include "launch/library/local_engine.h"

#include <dlfcn.h>
#include <sched.h>

#include <future>

#include "common/observation.h"
#include "engine/weights/weight_control.h"
#include "launch/command_line.h"
#include "launch/drafter_check.h"
#include "launch/library/boundary.h"
#include "launch/library/threads.h"
#include "launch/startup.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// How long a cancelled start is waited for. Only a name lookup or a driver takes longer, before any worker.
constexpr std::chrono::milliseconds kCancelPatience{700};

/// Found as the library is loaded: its name may be relative to a directory that the program then leaves.
const fs::path kLibraryFolder = [] {
  Dl_info library{};
  std::error_code unknown;
  if (::dladdr(&kCancelPatience, &library) == 0) return fs::path();
  return fs::canonical(library.dli_fname, unknown).parent_path();
}();

Config read_flags(const EngineOrder& order) {
  if (order.model.empty()) reject("the model is an empty string; expected a folder or a hub id");
  std::vector<std::string> arguments{"serve", "--model=" + order.model};
  arguments.insert(arguments.end(), order.flags.begin(), order.flags.end());
  Config defaults = order.defaults;
  defaults.observability.stats_interval_seconds = 0;  // the terminal is the program's
  const Command command = parse_command_line(arguments, {}, defaults);
  const auto* serve = std::get_if<ServeCommand>(&command);
  if (serve == nullptr) reject("the flags ask for help, which 'baton serve --help' gives");
  const auto refuse = [](const char* flag) {
    reject("{} is for 'baton serve', and not for the library", flag);
  };
  if (serve->replicas != 1) refuse("--data-parallel-size");
  if (serve->router) refuse("--router");
  if (serve->config.splitwise.enabled()) refuse("--splitwise-role");
  set_up_log("engine", serve->config);
  log::set_requests_logged(serve->log_requests);
  for (const std::string& note : serve->notes) log::info("{}", note);
  return serve->config;
}

/// The threads and processes that this thread starts inherit it.
void move_to(const std::vector<int>& cpus) {
  if (cpus.empty()) return;
  std::vector<cpu_set_t> mask(std::ranges::max(cpus) / CPU_SETSIZE + 1);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, bytes, mask.data());
  if (::sched_setaffinity(0, bytes, mask.data()) != 0) throw_errno("cannot use the cores of the other ranks");
}

}  // namespace

const char* version() { return BATON_VERSION; }

fs::path find_worker_program(const StartOptions& options) {
  std::error_code missing;
  if (const fs::path& given = options.worker_program; !given.empty()) {
    if (!is_regular_file(given, missing)) reject("worker_program is {}, which is no file", given.string());
    return canonical(given);
  }
  for (const fs::path& program : {kLibraryFolder / "baton", kLibraryFolder / "baton/baton"}) {
    if (is_regular_file(program, missing)) return canonical(program);
  }
  reject(
      "the program 'baton', which the workers run, is in neither {0} nor {0}/baton; name it in "
      "worker_program",
      kLibraryFolder.string());
}

/// A thread of ours starts them, so that the caller can be interrupted and the engine's threads are quiet.
struct LocalEngine::Parts {
  Parts() = default;
  ~Parts() {
    if (control) control->close();
    timeline::flush();
  }

  void start(const EngineOrder& order, const Config& asked, const fs::path& program) {
    const std::stop_token stop = cancel.get_token();
    move_to(order.cpus);
    const GpuSurvey gpus = survey_gpus(asked);
    surveyed = true;
    PreparedModel prepared = prepare_model(asked, 1, gpus, stop);
    const ServedModel& model = *prepared.model;
    config = std::move(prepared.config);
    std::optional<KeptCheckpoint> first;
    if (config.load.dynamic)
      config.load.copy = first.emplace(KeptCheckpoint::at_start(config.load, model.folder, stop)).paths();
    engine.emplace(with_default_drafter(config, model), prepared.model,
                   start_own_workers(setup_for(config, model, program), stop),
                   [tell = order.on_failure](const WorkerFailure& failure) {
                     log::error("{}", failure.message);
                     if (tell) tell(failure.message);
                   });
    if (first) control.emplace(std::vector{&*engine}, config, model.folder, std::move(*first));
  }

  /// Until `started` is ready. Throws if the hook does, or the driver hangs.
  void watch(const std::future<void>& started, const Config& asked, const WaitHook& hook) const {
    const std::chrono::duration<double> limit(asked.parallel.stall_timeout_seconds);
    for (const auto began = Clock::now(); started.wait_for(kHookInterval) == std::future_status::timeout;) {
      if (hook) hook();
      if (surveyed || Clock::now() - began < limit) continue;
      throw std::runtime_error(
          fmt::format("the NVIDIA driver did not answer in {} s (--stall-timeout); --device cpu does without",
                      limit.count()));
    }
  }

  std::stop_source cancel;
  std::atomic<bool> surveyed = false;
  Config config;
  std::optional<Engine> engine;
  std::optional<WeightControl> control;
};

LocalEngine::LocalEngine(EngineOrder order, const StartOptions& options) : parts_(std::make_shared<Parts>()) {
  fill_standard_descriptors();
  const Config asked = at_boundary([&] { return read_flags(order); });
  const fs::path program = at_boundary([&] { return find_worker_program(options); });
  at_boundary([&] { set_up_timeline("engine", asked); });

  const auto start =
      std::make_shared<std::packaged_task<void()>>([parts = parts_.get(), order = std::move(order), asked,
                                                    program] { parts->start(order, asked, program); });
  std::future<void> started = start->get_future();
  std::thread starter = start_quiet_thread([start, alive = parts_] { (*start)(); });
  try {
    parts_->watch(started, asked, options.while_waiting);
  } catch (...) {
    parts_->cancel.request_stop();
    started.wait_for(kCancelPatience) == std::future_status::ready ? starter.join() : starter.detach();
    throw;
  }
  starter.join();
  at_boundary([&] { started.get(); });
}

LocalEngine::~LocalEngine() = default;

Engine& LocalEngine::engine() const { return *parts_->engine; }

WeightControl* LocalEngine::control() const { return parts_->control ? &*parts_->control : nullptr; }

const Config& LocalEngine::config() const { return parts_->config; }

}  // namespace baton

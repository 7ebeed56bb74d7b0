#include "launch/serve.h"

#include <csignal>
#include <future>

#include "common/address.h"
#include "common/futex.h"
#include "common/observation.h"
#include "launch/mpi/job.h"
#include "launch/replica_set.h"
#include "launch/router/registrar.h"
#include "launch/shutdown.h"
#include "launch/startup.h"

namespace baton {
namespace {

/// After a signal nothing is logged: the failure is then only a cancelled start, or a worker that got it too.
void fail(Shutdown& shutdown, std::string_view reason) {
  if (shutdown.request(1) != 0) log::error("{}", reason);
}

void prepare_process() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // if our parent left it ignored, we could not learn how a worker ended
}

/// A call that hangs in the driver cannot be cancelled. It is the shutdown's own deadline that ends it.
GpuSurvey survey_in_time(const Config& config, Shutdown& shutdown) {
  std::future<GpuSurvey> survey = std::async(std::launch::async, survey_gpus, std::cref(config));
  const std::chrono::duration<double> limit(config.parallel.stall_timeout_seconds);
  if (survey.wait_for(limit) == std::future_status::timeout) {
    fail(shutdown,
         fmt::format("the NVIDIA driver did not answer in {} s (--stall-timeout); --device cpu does without",
                     limit.count()));
  }
  return survey.get();
}

/// Too few GPUs are as good as none. Left to choose_device, the reason would blame --tensor-parallel-size.
GpuSurvey enough_for_replicas(GpuSurvey gpus, const ServeCommand& command) {
  const int ranks = command.config.parallel.tensor_parallel_size, needed = command.replicas * ranks;
  if (command.replicas == 1 || !command.config.device.device_ids.empty() || gpus.visible.empty() ||
      std::ssize(gpus.visible) >= needed) {
    return gpus;
  }
  return {.why_none =
              fmt::format("--data-parallel-size {} at --tensor-parallel-size {} needs {} GPUs, and the "
                          "NVIDIA driver shows {}",
                          command.replicas, ranks, needed, gpus.visible.size())};
}

void log_ready(const std::string& url, Clock::time_point began) {
  log::info("ready on {} in {:.2f} s", url, std::chrono::duration<double>(Clock::now() - began).count());
}

void warn_if_open_to_all(const std::string& host, const http::Access& access) {
  const bool guarded = !access.api_keys.empty() || access.tls.cert_reqs == http::TlsOptions::kRequired;
  if (guarded || is_loopback(resolve_address(host))) return;
  log::warning("--host {} is open to other machines, and with no --api-key any of them can use every route",
               host);
}

void start_with_own_workers(ReplicaSet& replicas, const ServeCommand& command, Shutdown& shutdown) {
  const GpuSurvey gpus = enough_for_replicas(survey_in_time(command.config, shutdown), command);
  const std::stop_token stop = shutdown.token();
  PreparedModel prepared = prepare_model(command.config, command.replicas, gpus, stop);
  replicas.keep_checkpoint(prepared.config.load, prepared.model->folder, stop);
  replicas.start(prepared.config, prepared.model, stop,
                 [&shutdown](const std::string& reason) { fail(shutdown, reason); });
}

void start_with_ranks(mpi::Job& job, ReplicaSet& replicas, Config config, Shutdown& shutdown) {
  const std::shared_ptr<const ServedModel> model =
      read_model(config, job.find_model(config), shutdown.token());
  replicas.keep_checkpoint(config.load, model->folder, shutdown.token());
  replicas.start(
      job.connect(settle(config, *model), *model),
      [&](int replica, const std::stop_token& stop) { return job.start_replica(replica, *model, stop); },
      model, shutdown.token(), [&shutdown](const std::string& reason) { fail(shutdown, reason); });
}

/// Returns when the end has been requested, and the workers are gone or have been let go.
void run_server(const ServeCommand& command, mpi::Job* job, Shutdown& shutdown) {
  const auto began = Clock::now();
  const Config& config = command.config;
  log::set_requests_logged(command.log_requests);
  set_up_timeline("engine", config);
  if (command.router && config.model.seed)
    log::warning("--seed has no effect on requests that come through the router; give it to 'baton router'");
  for (const std::string& note : command.notes) log::info("{}", note);
  ReplicaSet replicas(command.http, command.replicas);
  warn_if_open_to_all(command.http.host, command.http.access);
  job ? start_with_ranks(*job, replicas, config, shutdown)
      : start_with_own_workers(replicas, command, shutdown);
  shutdown.allow_drain(command.drain_seconds);
  log_ready(replicas.url(), began);
  if (command.on_ready) command.on_ready(replicas.url());
  std::optional<router::Registrar> registrar;  // leaves the router before the replicas stop
  if (command.router)
    registrar.emplace(*command.router, config.splitwise.cluster_key, command.http.access,
                      [&replicas] { return replicas.registrations(); });
  if (shutdown.wait_for_drain()) {
    registrar.reset();  // first, so that the router sends nothing that would be refused
    replicas.drain([&shutdown] { shutdown.request(0); });
  }
  if (shutdown.wait() != 0 && registrar) registrar->fail();
}

void run_router(const RouterCommand& command, Shutdown& shutdown) {
  const auto began = Clock::now();
  log::set_requests_logged(command.log_requests);
  if (!command.observability.timeline.empty()) timeline::start(command.observability.timeline, "router");
  http::Listener listener(command.options.host, command.options.port, command.access);
  warn_if_open_to_all(command.options.host, command.access);
  const std::string url = listener.url();
  router::Router router(std::move(listener), command.options);
  shutdown.allow_drain(command.drain_seconds);
  log_ready(url, began);
  if (shutdown.wait_for_drain()) router.drain([&shutdown] { shutdown.request(0); });
  shutdown.wait();
}

int run_to_end(const std::function<void(Shutdown&)>& run) {
  prepare_process();
  Shutdown shutdown;
  try {
    run(shutdown);
  } catch (const std::exception& error) {
    fail(shutdown, error.what());
  }
  timeline::flush();
  return shutdown.wait();
}

}  // namespace

int serve(const ServeCommand& command) {
  set_up_log("engine", command.config);
  return run_to_end([&](Shutdown& shutdown) { run_server(command, nullptr, shutdown); });
}

int serve_job(const ServeCommand& command, ControlSocket rank_zero) {
  set_up_log("engine", command.config);
  return run_to_end([&](Shutdown& shutdown) {
    mpi::Job job(std::move(rank_zero), command.replicas, shutdown.token());
    run_server(command, &job, shutdown);
  });
}

int route(const RouterCommand& command) {
  log::set_up("router", log::parse_level(command.log_level));
  log::set_format(log::parse_format(command.observability.log_format));
  return run_to_end([&](Shutdown& shutdown) { run_router(command, shutdown); });
}

}  // namespace baton

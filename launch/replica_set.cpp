#include "launch/replica_set.h"

#include <algorithm>
#include <thread>

#include "common/address.h"
#include "common/cluster_key.h"
#include "common/log.h"
#include "engine/http/quota.h"
#include "launch/drafter_check.h"
#include "launch/replica_plan.h"
#include "launch/startup.h"

namespace baton {
namespace {

using Executors = std::vector<std::unique_ptr<Executor>>;

/// Workers that are children of this process.
ReplicaSet::StartReplica own_workers(const std::vector<Config>& configs, const ServedModel& model) {
  const int64_t memory_share = Host().available_memory() / std::ssize(configs);
  std::vector<int> threads;
  if (configs.size() > 1) {
    for (const Config& config : configs) threads.push_back(*config.device.threads);
  }
  return [&configs, &model, memory_share, threads](int replica, const std::stop_token& stop) {
    // Not the program's path: an upgrade may have put another build there by now.
    ExecutorSetup setup = setup_for(configs[replica], model, "/proc/self/exe");
    setup.memory_share = memory_share;
    setup.replicas = {threads, replica};
    return start_own_workers(setup, stop);
  };
}

/// The first start that fails cancels the others, and is the one that is thrown.
Executors start_executors(int replicas, const ReplicaSet::StartReplica& start_workers,
                          const std::stop_token& stop) {
  std::stop_source cancel;
  const std::stop_callback pass_on(stop, [&cancel] { cancel.request_stop(); });
  Executors executors(replicas);
  std::exception_ptr failure;
  const auto start_one = [&](int replica) {
    try {
      executors[replica] = start_workers(replica, cancel.get_token());
    } catch (const std::exception&) {
      if (cancel.request_stop()) failure = std::current_exception();
    }
  };
  std::vector<std::jthread> others;
  for (int replica = 1; replica < replicas; ++replica) others.emplace_back(start_one, replica);
  start_one(0);
  others.clear();
  if (failure) std::rethrow_exception(failure);
  if (cancel.stop_requested()) throw std::runtime_error("the start was cancelled");
  return executors;
}

void warn_of_crowding(const std::vector<Config>& configs, int cores) {
  if (configs.size() == 1 || configs.front().device.device == "cuda") return;
  int threads = 0;
  for (const Config& config : configs) threads += *config.device.threads;
  if (threads > cores) {
    log::warning("the {} compute threads of {} replicas will take turns on {} usable core(s)", threads,
                 configs.size(), cores);
  }
}

router::Address address_of(const std::string& url) {
  const router::Address named = router::Address::parse("--host", url);
  return {resolve_address(named.host), named.port};
}

router::Registration describe(const Config& config, const WorkerInfo& workers) {
  const CacheConfig& cache = config.cache;
  const int64_t blocks = cache.enable_prefix_caching ? int64_t{workers.blocks} + workers.swap_blocks : 0;
  return {.role = router::parse_role(config.splitwise.role),
          .tp_size = config.parallel.tensor_parallel_size,
          .protocols = config.splitwise.protocols,
          .numerics_id = workers.numerics_id,
          .cache_tokens = blocks * cache.block_size};
}

}  // namespace

ReplicaSet::ReplicaSet(const HttpOptions& http, int count)
    : instance_id_(random_nonce()), handover_key_(random_nonce()), inner_key_(random_nonce()) {
  HttpOptions own = http;
  own.handover_key = handover_key_;
  own.quota = std::make_shared<Quota>(http.max_concurrency);
  if (http.access.tls.enabled())
    certificate_ = {.fingerprint = http::TlsContext(http.access.tls).fingerprint()};
  if (count > 1) {
    front_port_.emplace(http.host, http.port, http.access);
    own.access = {.api_keys = {inner_key_}};
    own.host = "127.0.0.1";
    own.port = 0;
  }
  for (int replica = 0; replica < count; ++replica) replicas_.emplace_back(own);
  url_ = front_port_ ? front_port_->url() : replicas_.front().server.url();
}

ReplicaSet::~ReplicaSet() {
  if (control_) control_->close();
  front_.reset();
  for (Replica& replica : replicas_) replica.server.stop();
}

void ReplicaSet::keep_checkpoint(LoadConfig& load, const std::filesystem::path& folder,
                                 const std::stop_token& stop) {
  if (load.dynamic)
    load.copy = first_checkpoint_.emplace(KeptCheckpoint::at_start(load, folder, stop)).paths();
}

void ReplicaSet::start(const Config& whole, const std::shared_ptr<const ServedModel>& model,
                       const std::stop_token& stop,
                       const std::function<void(const std::string&)>& on_failure) {
  const int cores = Host().usable_cores();
  const std::vector<Config> configs = plan_replicas(whole, static_cast<int>(replicas_.size()), cores);
  warn_of_crowding(configs, cores);
  start(configs, own_workers(configs, *model), model, stop, on_failure);
}

void ReplicaSet::start(const std::vector<Config>& configs, const StartReplica& start_workers,
                       const std::shared_ptr<const ServedModel>& model, const std::stop_token& stop,
                       const std::function<void(const std::string&)>& on_failure) {
  Executors executors = start_executors(static_cast<int>(configs.size()), start_workers, stop);
  std::vector<Engine*> engines;
  for (int index = 0; Replica & replica : replicas_) {
    const Config& config = configs[index];
    replica.about = describe(config, executors[index]->info());
    const std::string who = front_port_ ? fmt::format("replica {}: ", index) : "";
    replica.engine.emplace(
        with_default_drafter(config, *model), model, std::move(executors[index]),
        [on_failure, who](const WorkerFailure& failure) { on_failure(who + failure.message); }, who);
    replica.about.replica = index++;
    replica.about.connector_port = replica.engine->peer_port();
    if (config.splitwise.enabled()) {
      log::info("{}peers reach this {} instance at port {}", who, config.splitwise.role,
                replica.about.connector_port);
    }
    engines.push_back(&*replica.engine);
  }
  if (first_checkpoint_)
    control_.emplace(engines, configs.front(), model->folder, *std::exchange(first_checkpoint_, {}));
  for (Replica& replica : replicas_)
    replica.server.start(*replica.engine, configs[replica.about.replica], control_ ? &*control_ : nullptr);
  if (front_port_) start_front();
}

void ReplicaSet::drain(std::function<void()> done) {
  front_ ? front_->drain(std::move(done)) : replicas_.front().server.drain(std::move(done));
}

std::vector<router::Registration> ReplicaSet::registrations() const {
  const router::Address address = address_of(url_);
  std::vector<router::Registration> all;
  for (const Replica& replica : replicas_) {
    router::Registration& about = all.emplace_back(replica.about);
    about.address = address;
    about.address.tls = certificate_;
    about.instance_id = instance_id_;
    about.handover_key = handover_key_;
    about.numerics_id = replica.engine->numerics_id();
    about.paused = control_ && resting_flow(control_->status().standing) != WeightSeat::Flow::kOpen;
  }
  return all;
}

void ReplicaSet::start_front() {
  router::Replicas behind;
  for (const Replica& replica : replicas_) {
    router::Registration& about = behind.instances.emplace_back(replica.about);
    about.role = router::Role::kMixed;  // pairing is the affair of the router before this one
    about.address = address_of(replica.server.url());
    about.api_key = inner_key_;
  }
  behind.healthy = [this] {
    return std::ranges::all_of(replicas_, [](const Replica& replica) { return replica.engine->healthy(); });
  };
  behind.metrics = [this] {
    std::vector<std::string> texts;
    for (const Replica& replica : replicas_) texts.push_back(replica.engine->metrics());
    return texts;
  };
  // A server puts no limit on a request's time.
  const router::Options options{.request_timeout_seconds = 1e7, .retry_after_500 = false};
  front_.emplace(std::move(*front_port_), options, std::move(behind));
}

}  // namespace baton

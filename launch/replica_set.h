// The engines behind a server's port. One serves the port itself. Several each serve a loopback port, behind
// a router. All live in this process, so they share a tokenizer, and their workers end with it.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/http/api_server.h"
#include "engine/weights/weight_control.h"
#include "launch/router/router.h"

namespace baton {

class ReplicaSet {
 public:
  /// Binds the port at once, as ApiServer does.
  ReplicaSet(const HttpOptions& http, int count);
  /// Ends the open requests, and then the workers.
  ~ReplicaSet();

  /// Before the start. With --dynamic-load-weight it copies the checkpoint, and has `load` name the copy.
  void keep_checkpoint(LoadConfig& load, const std::filesystem::path& folder, const std::stop_token& stop);

  /// Starts all replicas side by side, and returns when the port is served. `whole` has its device chosen.
  /// Throws as start_process_executor does. `on_failure` is called, from any thread, when a worker fails.
  void start(const Config& whole, const std::shared_ptr<const ServedModel>& model,
             const std::stop_token& stop, const std::function<void(const std::string&)>& on_failure);

  /// The same where something else has planned the replicas, and starts their workers.
  using StartReplica = std::function<std::unique_ptr<Executor>(int replica, const std::stop_token&)>;
  void start(const std::vector<Config>& configs, const StartReplica& start_workers,
             const std::shared_ptr<const ServedModel>& model, const std::stop_token& stop,
             const std::function<void(const std::string&)>& on_failure);

  /// See ApiServer::drain.
  void drain(std::function<void()> done);

  const std::string& url() const { return url_; }
  /// One for each replica, all with the address of the shared port. Any thread may ask.
  std::vector<router::Registration> registrations() const;

 private:
  struct Replica {
    explicit Replica(const HttpOptions& http) : server(http) {}

    std::optional<Engine> engine;
    ApiServer server;
    router::Registration about;
  };

  void start_front();

  const std::string instance_id_, handover_key_;
  const std::string inner_key_;  // the API key of replicas behind a front, which alone may call them
  std::optional<http::TlsPeer> certificate_;
  std::optional<KeptCheckpoint> first_checkpoint_;  // until the control takes it
  std::list<Replica> replicas_;
  std::optional<WeightControl> control_;  // one for all replicas
  std::optional<http::Listener> front_port_;
  std::optional<router::Router> front_;
  std::string url_;
};

}  // namespace baton

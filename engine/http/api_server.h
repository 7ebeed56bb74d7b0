// The OpenAI-compatible HTTP front of an engine.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/config.h"
#include "engine/http/transport/access.h"

namespace baton {

class Engine;
class Quota;
class WeightControl;

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0: any free port
  bool enable_prompt_tokens_details = false;
  std::string handover_key;  // what a router must know to hand requests over; empty: none can
  http::Access access;
  int max_concurrency = -1;         // open generation requests; -1: any number
  double max_waiting_seconds = -1;  // in the engine's queue; -1: any time
  std::shared_ptr<Quota> quota;     // to share with other servers; null: its own, of `max_concurrency`
};

class ApiServer {
 public:
  /// Binds at once, so that a taken port is reported before a model is loaded, but accepts no connection
  /// until start. Throws InputError naming --host, --port or a flag of TLS.
  explicit ApiServer(const HttpOptions& options);
  ~ApiServer();

  /// "http://127.0.0.1:8000", with the port that was bound.
  std::string url() const;

  /// Serves from threads of its own. `engine` must live until stop has returned, and so must `control`,
  /// which brings the routes of --dynamic-load-weight.
  void start(Engine& engine, const Config& config, WeightControl* control = nullptr);
  /// From now on all but /metrics gets 503. Calls `done`, from its own thread, once the requests that were
  /// open have been answered.
  void drain(std::function<void()> done);
  /// Stops accepting, aborts the open requests with a 503 or its event, gives what is queued for clients up
  /// to a second to leave, and closes every connection. Updates that the engine sends later are dropped.
  void stop();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace baton

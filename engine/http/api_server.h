// The OpenAI-compatible HTTP front of an engine.
#pragma once

#include <memory>
#include <string>

#include "common/config.h"

namespace baton {

class Engine;
class WeightControl;

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0: any free port
  bool enable_prompt_tokens_details = false;
  std::string handover_key;  // what a router must know to hand requests over; empty: none can
};

class ApiServer {
 public:
  /// Binds at once, so that a taken port is reported before a model is loaded, but accepts no connection
  /// until start. Throws InputError naming --host or --port.
  explicit ApiServer(const HttpOptions& options);
  ~ApiServer();

  /// "http://127.0.0.1:8000", with the port that was bound.
  std::string url() const;

  /// Serves from threads of its own. `engine` must live until stop has returned, and so must `control`,
  /// which brings the routes of --dynamic-load-weight.
  void start(Engine& engine, const Config& config, WeightControl* control = nullptr);
  /// Stops accepting, aborts the open requests with a 503 or its event, gives what is queued for clients up
  /// to a second to leave, and closes every connection. Updates that the engine sends later are dropped.
  void stop();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace baton

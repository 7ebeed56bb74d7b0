// One address for many servers. docs/router.md describes it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/http/transport/listener.h"
#include "launch/router/options.h"
#include "launch/router/registration.h"

namespace baton::router {

/// The engines of this process, when the router is the front of one data-parallel server. Nothing else can
/// register then, and bodies pass unchanged. The functions are called on the router's thread.
struct Replicas {
  std::vector<Registration> instances;
  std::function<bool()> healthy;
  std::function<std::vector<std::string>()> metrics;  // each one's text
};

class Router {
 public:
  /// Serves from threads of its own. Throws InputError if the port has been lost.
  Router(http::Listener listener, const Options& options, std::optional<Replicas> replicas = {});
  /// Ends the open requests with a 503 or its event, and gives that up to a second to leave.
  ~Router();

  /// From now on clients get 503, but instances still come and go. Calls `done`, from its own thread, once
  /// the requests that were open have been answered.
  void drain(std::function<void()> done);

 private:
  class Front;
  std::unique_ptr<Front> front_;
};

}  // namespace baton::router

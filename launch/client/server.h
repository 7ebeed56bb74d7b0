// The server that a command talks to: one that is running, or one that it starts for itself.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "common/json.h"
#include "launch/client/endpoint.h"

namespace baton::client {

/// A child process that ends when this one does. It has a process group of its own, out of reach of Ctrl-C.
class ChildServer {
 public:
  /// Forks, so there must be no other thread yet. The child runs `serve`, and all that it prints goes to
  /// `log`.
  ChildServer(const std::function<int()>& serve, int log);
  ChildServer(const ChildServer&) = delete;
  ChildServer& operator=(const ChildServer&) = delete;
  ~ChildServer() { stop(); }

  /// Waits until it is gone.
  void stop();
  bool has_ended();
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = 0;  // 0 once it has been reaped
};

/// Serves to those who have `key`, calls `on_ready` with its URL, and returns the exit status.
using Serve = std::function<int(const std::string& key, std::function<void(const std::string&)> on_ready)>;

class Server {
 public:
  /// If `endpoint` has no URL, this runs `serve` in a ChildServer, and waits until that is ready; the server
  /// has its own deadlines for starting. Throws std::runtime_error.
  Server(Endpoint endpoint, const Serve& serve);

  const Endpoint& endpoint() const { return endpoint_; }
  /// As list_models gives them.
  const Json::Array& models() const { return models_; }
  /// Throws std::runtime_error if it was our own, and has ended.
  void check_alive();

 private:
  void start(const Serve& serve);

  Endpoint endpoint_;
  std::optional<ChildServer> child_;
  Json::Array models_;
};

}  // namespace baton::client

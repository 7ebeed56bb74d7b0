// Carries requests to instances, and their replies back.
#pragma once

#include <memory>
#include <optional>
#include <random>
#include <unordered_set>

#include "common/futex.h"
#include "engine/http/transport/exchange.h"
#include "launch/router/journal.h"
#include "launch/router/roster.h"

namespace baton::router {

/// A client's request, fit for any instance.
struct ProxiedRequest {
  UpstreamRequest request;
  std::optional<PromptKey> prompt;
  Clock::time_point arrival;
  std::string id;  // the one that its instances will use
};

/// Only the server's I/O thread may use it.
class Proxy {
 public:
  Proxy(const Options& options, http::Server& server, Roster& roster, Upstream& upstream,
        RouterMetrics& metrics);

  void forward(ProxiedRequest request, std::shared_ptr<http::Exchange> exchange);
  /// Takes requests away from an instance: all of them if it is lost, otherwise those that can move now.
  void relieve(const Instance& instance, Roster::Trouble trouble, const std::string& cause);
  /// Why no request could be placed now.
  std::optional<http::Error> outage() const;
  /// The bodies and journals of the open requests.
  size_t kept_bytes() const { return budget_.used(); }

 private:
  class Relay;

  /// Counts a request that has ended, and puts it in the log and the timeline if it has a prompt.
  void record(const ProxiedRequest& request, metrics::Value& outcome, int status, const std::string& instance,
              int attempts);
  /// Whether an instance that takes handovers is registered, healthy or not.
  bool expects_server() const;

  const Options& options_;
  http::Server& server_;
  Roster& roster_;
  Upstream& upstream_;
  RouterMetrics& metrics_;
  Placer placer_;
  Budget budget_;
  std::mt19937_64 seeds_;
  std::unordered_set<std::shared_ptr<Relay>> relays_;
};

}  // namespace baton::router

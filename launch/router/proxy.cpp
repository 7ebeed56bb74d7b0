#include "launch/router/proxy.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/cluster_key.h"
#include "launch/router/relay.h"

namespace baton::router {
namespace {

constexpr size_t kMaxKeptBytes = size_t{1} << 30;

}  // namespace

Proxy::Proxy(const Options& options, http::Server& server, Roster& roster, Upstream& upstream,
             RouterMetrics& metrics)
    : options_(options),
      server_(server),
      roster_(roster),
      upstream_(upstream),
      metrics_(metrics),
      placer_(options.policy, options.splitwise),
      budget_(kMaxKeptBytes),
      seeds_(options.seed ? static_cast<uint64_t>(*options.seed) : std::hash<std::string>()(random_nonce())) {
}

void Proxy::forward(ProxiedRequest request, std::shared_ptr<http::Exchange> exchange) {
  if (exchange->hung_up()) return metrics_.hung_up.add(1);
  if (request.prompt && options_.max_concurrency >= 0 && std::ssize(relays_) >= options_.max_concurrency) {
    metrics_.refused.add(1);
    return exchange->fail(
        {429, fmt::format("the router has {} open requests (--max-concurrency); try again", relays_.size())});
  }
  if (!budget_.take(request.request.body->size())) {
    metrics_.failed.add(1);
    return exchange->fail(http::Error(503, "the router holds too many large requests; try again"));
  }
  const auto relay = std::make_shared<Relay>(*this, std::move(request), std::move(exchange));
  relays_.insert(relay);
  relay->start();
}

void Proxy::relieve(const Instance& instance, Roster::Trouble trouble, const std::string& cause) {
  const std::vector snapshot(relays_.begin(), relays_.end());
  for (const auto& relay : snapshot) relay->leave(instance, trouble, cause);
}

std::optional<http::Error> Proxy::outage() const {
  const Role role = placer_.server_role();
  int unhealthy = 0;
  for (const InstancePtr& instance : roster_.instances()) {
    if (instance->about.role != role) continue;
    if (instance->healthy) return std::nullopt;
    ++unhealthy;
  }
  if (unhealthy > 0)
    return http::Error(503,
                       fmt::format("no {} instance is healthy, of {} registered", name_of(role), unhealthy));
  return http::Error(503, fmt::format("no {} instance is registered; start one with 'baton serve MODEL{} "
                                      "--router HOST:PORT'",
                                      name_of(role), options_.splitwise ? " --splitwise-role decode" : ""));
}

bool Proxy::expects_server() const {
  return std::ranges::any_of(roster_.instances(), [this](const InstancePtr& instance) {
    return instance->about.role == placer_.server_role() && instance->about.takes_handovers();
  });
}

}  // namespace baton::router

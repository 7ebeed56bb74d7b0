#include "launch/router/proxy.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/cluster_key.h"
#include "common/log_events.h"
#include "common/timeline.h"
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
  if (exchange->hung_up()) return record(request, metrics_.hung_up, 0, "", 0);
  const auto refuse = [&](metrics::Value& outcome, int status, const std::string& reason) {
    record(request, outcome, status, "", 0);
    exchange->set_header("X-Request-Id", request.id);
    exchange->fail({status, reason});
  };
  if (request.prompt && options_.max_concurrency >= 0 && std::ssize(relays_) >= options_.max_concurrency) {
    return refuse(
        metrics_.refused, 429,
        fmt::format("the router has {} open requests (--max-concurrency); try again", relays_.size()));
  }
  if (!budget_.take(request.request.body->size()))
    return refuse(metrics_.failed, 503, "the router holds too many large requests; try again");
  const auto relay = std::make_shared<Relay>(*this, std::move(request), std::move(exchange));
  relays_.insert(relay);
  relay->start();
}

void Proxy::record(const ProxiedRequest& request, metrics::Value& outcome, int status,
                   const std::string& instance, int attempts) {
  outcome.add(1);
  if (!request.prompt || (!log::requests_logged() && !timeline::enabled())) return;
  const std::string_view name = metrics_.name_of_outcome(outcome);
  Json::Object fields{{"outcome", name},
                      {"status", status > 0 ? Json(status) : Json()},
                      {"instance", instance.empty() ? Json() : Json(instance)},
                      {"attempts", attempts}};
  if (timeline::enabled()) {
    Json::Object args = fields;
    args.emplace_back("request_id", request.id);
    timeline::flight("route", request.arrival, args);
  }
  if (!log::requests_logged()) return;
  const double seconds = Seconds(Clock::now() - request.arrival).count();
  fields.emplace_back("seconds", seconds);
  log::request(request.id,
               fmt::format("left the router ({}{}) in {:.3f} s: {} attempt(s){}", name,
                           status > 0 ? fmt::format(", {}", status) : "", seconds, attempts,
                           instance.empty() ? "" : ", the last at " + instance),
               std::move(fields));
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

#include "launch/router/router.h"

#include "engine/http/page/page.h"
#include "engine/http/port_metrics.h"
#include "engine/http/transport/handover_wire.h"
#include "engine/http/transport/routes.h"
#include "engine/http/transport/work_pool.h"
#include "launch/router/admission.h"
#include "launch/router/instance_metrics.h"
#include "launch/router/proxy.h"
#include "launch/router/request_body.h"

namespace baton::router {
namespace {

using ExchangePtr = std::shared_ptr<http::Exchange>;

// Reading a larger body would hold up every stream, so it is done on the pool.
constexpr size_t kLightBodyBytes = size_t{64} << 10;
// Of a request id that is made here, and of one that an instance takes.
constexpr size_t kIdBytes = 32, kMaxIdBytes = 256;
constexpr int kPoolThreads = 2;
constexpr size_t kPoolBytes = size_t{256} << 20;

/// What needs the I/O thread's context, and so comes after the server and goes before it.
struct Core {
  Core(const Options& options, http::Server& server, const std::string& name,
       const std::optional<http::TlsContext>& tls)
      : upstream(server.context(), name, tls, server.limits().connections),
        roster(options, server, upstream, metrics,
               [this](const Instance& instance, Roster::Trouble trouble, const std::string& cause) {
                 proxy.relieve(instance, trouble, cause);
               }),
        admission(options, roster, metrics),
        proxy(options, server, roster, upstream, metrics) {}

  RouterMetrics metrics;
  Upstream upstream;
  Roster roster;
  Admission admission;
  Proxy proxy;
};

Headers end_to_end(Headers headers) {
  std::erase_if(headers, [](const auto& header) { return is_hop_by_hop(header.first); });
  headers.erase("accept-encoding");  // events must be readable here
  headers.erase("origin");           // CORS is settled here
  return headers;
}

/// The client's connection and ours to an instance, whose other end is ours too if that is a replica.
size_t descriptors_per_client(bool before_replicas) { return before_replicas ? 3 : 2; }

/// The open requests may still need an instance to move to.
bool outlasts_drain(std::string_view route) {
  return route == "/metrics" || route == "/register" || route == "/unregister" ||
         route == "/registered_number";
}

}  // namespace

class Router::Front {
 public:
  Front(http::Listener listener, Options options, std::optional<Replicas> replicas)
      : options_(std::move(options)),
        replicas_(std::move(replicas)),
        tls_(listener.tls()),
        routes_(make_routes()),
        server_(std::move(listener),
                [this](http::Message message, const ExchangePtr& exchange) {
                  handle(std::move(message), exchange);
                },
                {.descriptors_per_client = descriptors_per_client(replicas_.has_value())}) {}

  ~Front() {
    server_.stop(std::chrono::seconds(1));
    pool_.stop();
    core_.reset();
  }

  void drain(std::function<void()> done) { server_.drain(std::move(done)); }

 private:
  void handle(http::Message message, const ExchangePtr& exchange) {
    if (!core_) make_core();
    if (message.late && !outlasts_drain(message.route())) throw http::Error::shutting_down();
    const auto via = message.headers.find("via");
    if (via != message.headers.end() && via->second.find(name_) != std::string::npos)
      throw http::Error(508, "the request has been through this router already");
    routes_(std::move(message), exchange);
  }

  /// On the I/O thread, which thus never shares it.
  void make_core() {
    core_.emplace(options_, server_, name_, tls_);
    if (!replicas_) return;
    for (const Registration& replica : replicas_->instances) core_->roster.adopt(replica);
  }

  http::Routes make_routes() {
    http::Routes routes;
    const auto alive = [this](const http::Message&, const ExchangePtr& exchange) {
      if (replicas_ && !replicas_->healthy()) throw http::Error(503, "a replica cannot make progress");
      exchange->reply(200, "", "");
    };
    routes.add("GET", "/health", alive);
    routes.add("GET", "/ping", alive);
    routes.add("POST", "/ping", alive);
    routes.add("GET", "/metrics", [this](const http::Message& message, const ExchangePtr& exchange) {
      if (constexpr std::string_view kKey = "instance="; message.query.starts_with(kKey)) {
        return pass_on_metrics(message.query.substr(kKey.size()), core_->roster, core_->upstream,
                               Seconds(options_.health_timeout_seconds), exchange);
      }
      const std::string engines = replicas_ ? merge_engine_metrics(replicas_->metrics()) : "";
      core_->metrics.kept_bytes.set(static_cast<double>(core_->proxy.kept_bytes()));
      exchange->reply(200, http::kMetricsType,
                      engines + core_->metrics.render(core_->roster.instances()) + port_metrics(server_));
    });
    add_page(routes);
    if (!replicas_) add_fleet_routes(routes);
    routes.otherwise([this](http::Message message, const ExchangePtr& exchange) {
      forward(std::move(message), exchange);
    });
    return routes;
  }

  void add_fleet_routes(http::Routes& routes) {
    routes.add("POST", "/register", [this](const http::Message& message, const ExchangePtr& exchange) {
      core_->admission.on_register(message, exchange);
    });
    routes.add("POST", "/unregister", [this](const http::Message& message, const ExchangePtr& exchange) {
      core_->admission.on_unregister(message, *exchange);
    });
    routes.add("GET", "/registered_number", [this](const http::Message&, const ExchangePtr& exchange) {
      Json counts;
      for (const Role role : kRoles)
        counts.set(name_of(role), count_healthy(core_->roster.instances(), role));
      exchange->reply(200, http::kJsonType, counts.dump());
    });
    routes.add("GET", "/health_generate", [this](const http::Message&, const ExchangePtr& exchange) {
      if (const std::optional<http::Error> outage = core_->proxy.outage()) return exchange->fail(*outage);
      exchange->reply(200, "", "");
    });
    // Any one instance would get such a call, and its success would pass for the fleet's.
    const auto refuse = [](const http::Message& message, const ExchangePtr&) {
      throw http::Error(
          404, message.path + " changes one instance, so the router does not pass it on; call each instance");
    };
    for (const char* path : {"/v1/update_weights", "/v1/pause", "/pause", "/v1/resume", "/resume",
                             "/v1/sleep", "/sleep", "/v1/wakeup", "/wake_up", "/v1/abort_requests"})
      routes.add("POST", path, refuse);
    for (const char* path : {"/clear_load_weight", "/update_model_weight"}) routes.add("GET", path, refuse);
  }

  void forward(http::Message message, const ExchangePtr& exchange) {
    if (message.surplus) {
      core_->metrics.refused.add(1);
      throw http::Error::too_many_clients();
    }
    const auto arrival = Clock::now();
    const size_t size = message.body.size();
    if (size <= kLightBodyBytes) return core_->proxy.forward(prepare(std::move(message), arrival), exchange);
    auto job = [this, message = std::move(message), exchange, arrival]() mutable {
      try {
        server_.post([this, request = prepare(std::move(message), arrival), exchange] {
          core_->proxy.forward(request, exchange);
        });
      } catch (const std::exception& failure) {
        exchange->fail(http::Error::from(failure));
      }
    };
    if (!pool_.try_post(size, std::move(job))) throw http::Error(503, "the router is busy; try again");
  }

  /// Any thread may call.
  ProxiedRequest prepare(http::Message message, Clock::time_point arrival) const {
    if (replicas_) message.headers[http::kLocalAddressHeader] = message.local_address;
    if (!replicas_) message.headers.erase(http::handover::kHeader);
    std::optional<PromptKey> prompt;
    std::string id(message.header("x-request-id"));
    if (const std::optional<Json> body = parse_object(message.body)) {
      prompt = read_prompt_key(message.path, *body, seed_);
      if (const Json& named = (*body)["request_id"]; id.empty() && named.is_string()) id = named.as_string();
      if (!replicas_) message.body = without_internal_fields(std::move(message.body), *body);
    }
    if (id.empty()) id = message.headers["x-request-id"] = random_nonce().substr(0, kIdBytes);
    id.resize(std::min(id.size(), kMaxIdBytes));
    return {.request = {.method =
                            message.method == "HEAD" ? "GET" : message.method,  // the exchange drops the body
                        .target = message.query.empty() ? message.path : message.path + '?' + message.query,
                        .headers = end_to_end(std::move(message.headers)),
                        .body = std::make_shared<const std::string>(std::move(message.body))},
            .prompt = std::move(prompt),
            .arrival = arrival,
            .id = std::move(id)};
  }

  const Options options_;
  const std::optional<Replicas> replicas_;
  const std::optional<http::TlsContext> tls_;
  const std::string name_ = "baton-" + random_nonce();
  const uint64_t seed_ = std::hash<std::string>()(random_nonce());
  const http::Routes routes_;
  http::WorkPool pool_{kPoolThreads, kPoolBytes};
  std::optional<Core> core_;
  http::Server server_;
};

Router::Router(http::Listener listener, const Options& options, std::optional<Replicas> replicas)
    : front_(std::make_unique<Front>(std::move(listener), options, std::move(replicas))) {}

Router::~Router() = default;

void Router::drain(std::function<void()> done) { front_->drain(std::move(done)); }

}  // namespace baton::router

#include "engine/http/api_server.h"

#include <atomic>
#include <ctime>
#include <future>
#include <optional>
#include <random>

#include "common/address.h"
#include "common/errors.h"
#include "engine/engine.h"
#include "engine/http/anthropic/messages.h"
#include "engine/http/control_routes.h"
#include "engine/http/generation.h"
#include "engine/http/handover.h"
#include "engine/http/openai/embeddings.h"
#include "engine/http/openai/model_routes.h"
#include "engine/http/openai/requests.h"
#include "engine/http/page/page.h"
#include "engine/http/port_metrics.h"
#include "engine/http/responses/responses.h"
#include "engine/http/transport/routes.h"

namespace baton {
namespace {

using ExchangePtr = std::shared_ptr<http::Exchange>;

constexpr int kPoolThreads = 4;  // a few, so that one huge prompt does not hold up the small ones
constexpr size_t kPoolBytes = size_t{256} << 20;
constexpr size_t kJobOverheadBytes = 8192;
constexpr size_t kMaxRequestIdBytes = 256;
constexpr auto kGrace = std::chrono::seconds(1);

/// Sets the reply's header.
void adopt_request_id(const std::string& id, std::string_view source, http::Exchange& exchange) {
  if (id.size() > kMaxRequestIdBytes) {
    reject_field(source, "{} has {} bytes; the limit is {}", source, id.size(), kMaxRequestIdBytes);
  }
  exchange.set_header("X-Request-Id", id);
  if (exchange.dialect() == http::Dialect::kAnthropic) exchange.set_header("Request-Id", id);
}

/// Our address as the client knows it. A client that forges the header misleads only itself.
std::string reached_at(const http::Message& message) {
  const auto passed_on = message.headers.find(http::kLocalAddressHeader);
  return parse_address(passed_on == message.headers.end() ? message.local_address : passed_on->second)
      .value_or(message.local_address);
}

void reply_json(http::Exchange& exchange, const Json& body) {
  exchange.reply(200, http::kJsonType, body.dump());
}

/// The routes, and the threads that serve them.
class Front {
 public:
  Front(http::Listener listener, Engine& engine, const Config& config, const HttpOptions& options,
        WeightControl* control)
      : engine_(engine),
        options_(options),
        splitwise_(config.splitwise),
        quota_(options.quota ? options.quota : std::make_shared<Quota>(options.max_concurrency)),
        control_(control != nullptr ? std::make_unique<ControlRoutes>(*control) : nullptr),
        routes_(make_routes(config)),
        server_(std::move(listener), [this](http::Message message, const ExchangePtr& exchange) {
          handle(std::move(message), exchange);
        }) {}

  ~Front() {
    const auto deadline = std::chrono::steady_clock::now() + kGrace;
    stopping_ = true;
    finish_deliveries(deadline - std::chrono::milliseconds(kGrace) / 2);
    server_.stop(std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now()));
    pool_.stop();
  }

  void drain(std::function<void()> done) { server_.drain(std::move(done)); }

 private:
  using Reader = Call (*)(Fields&, const openai::CallContext&);

  /// A delivery that is under way posts the next as it ends. That one may hold a failed worker's error, which
  /// tells the client more than that the server stops.
  void finish_deliveries(std::chrono::steady_clock::time_point deadline) {
    const auto reached = std::make_shared<std::promise<void>>();
    const std::future<void> done = reached->get_future();
    server_.post([reached] { reached->set_value(); });
    done.wait_until(deadline);
    pool_.wait_until_idle(deadline);
  }

  void handle(http::Message message, const ExchangePtr& exchange) {
    std::string& id = message.headers["x-request-id"];
    adopt_request_id(id.empty() ? fresh_id() : id, "X-Request-Id", *exchange);
    if (stopping_ || (message.late && message.route() != "/metrics")) throw http::Error::shutting_down();
    routes_(std::move(message), exchange);
  }

  http::Routes make_routes(const Config& config) {
    http::Routes routes;
    routes.add("POST", "/v1/completions", generation(openai::read_completion));
    routes.add("POST", "/v1/chat/completions", generation(openai::read_chat_completion));
    routes.add("POST", "/v1/responses", generation(responses::read_response));
    routes.add("POST", "/v1/responses/input_tokens", query(responses::count_input_tokens));
    routes.add("POST", "/v1/messages", generation(anthropic::read_message));
    routes.add("POST", "/v1/messages/count_tokens", query(anthropic::count_tokens));
    routes.add("POST", "/v1/embeddings", generation(openai::read_embeddings));
    routes.add("POST", "/tokenize", query(openai::tokenize));
    routes.add("POST", "/detokenize", query(openai::detokenize));
    routes.add("GET", "/tokenizer_info", constant(openai::tokenizer_info(engine_)));
    routes.add("GET", "/v1/models",
               constant(openai::list_models(engine_, config.model.model, std::time(nullptr))));
    routes.add("GET", "/version", constant(Json::Object{{"version", BATON_VERSION}}));
    routes.add("GET", "/metrics", [this](const http::Message&, const ExchangePtr& exchange) {
      exchange->reply(200, http::kMetricsType, engine_.metrics() + port_metrics(server_));
    });
    const auto health = [this](const http::Message&, const ExchangePtr& exchange) {
      if (!engine_.healthy()) throw http::Error(503, "the engine cannot make progress");
      exchange->reply(200, "", "");
    };
    routes.add("GET", "/health", health);
    routes.add("GET", "/ping", health);
    routes.add("POST", "/ping", health);
    add_page(routes);
    if (control_) control_->add_to(routes);
    return routes;
  }

  static http::Handler constant(const Json& body) {
    return [text = body.dump()](const http::Message&, const ExchangePtr& exchange) {
      exchange->reply(200, http::kJsonType, text);
    };
  }

  http::Handler query(Json (*answer)(Fields&, const Engine&)) {
    return on_pool([this, answer](Fields& fields, const http::Message&, const ExchangePtr& exchange) {
      reply_json(*exchange, answer(fields, engine_));
    });
  }

  http::Handler generation(Reader read) {
    return on_pool([this, read](Fields& fields, const http::Message& message, const ExchangePtr& exchange) {
      std::string id = fields.string("request_id").value_or("");
      if (const std::string& header_id = message.headers.at("x-request-id"); !header_id.empty())
        id = header_id;
      Origin origin{.request_id = id.empty() ? fresh_id() : id,
                    .created = std::time(nullptr),
                    .arrived = std::chrono::steady_clock::now()};
      const std::optional<Handover> handover = Handover::read(message, fields, options_.handover_key);
      if (handover) handover->settle(origin);
      adopt_request_id(origin.request_id, "request_id", *exchange);
      Terms terms = admit(message, origin);
      Call call = read(fields, {.engine = engine_,
                                .splitwise = splitwise_,
                                .local_address = reached_at(message),
                                .origin = origin,
                                .cached_tokens = options_.enable_prompt_tokens_details});
      if (handover) call = handover->continue_call(std::move(call), origin, engine_);
      if (control_) control_->require_awake();
      start_generation(std::move(call), exchange, {engine_, server_, pool_}, std::move(terms));
    });
  }

  /// A reply that another instance has begun is past the point where its client could be told to try again.
  Terms admit(const http::Message& message, const Origin& origin) const {
    const bool under_way = !origin.prompts.empty();
    Terms terms{.ticket = quota_->take(message.body.size(), under_way)};
    if (options_.max_waiting_seconds > 0 && !under_way) terms.max_wait.emplace(options_.max_waiting_seconds);
    return terms;
  }

  using BodyHandler = std::function<void(Fields&, const http::Message&, const ExchangePtr&)>;

  /// Parses the body and runs `handler` off the I/O thread.
  http::Handler on_pool(BodyHandler handler) {
    return [this, handler = std::move(handler)](http::Message message, const ExchangePtr& exchange) {
      if (message.surplus) throw http::Error::too_many_clients();
      const size_t size = message.body.size() + kJobOverheadBytes;
      auto job = [handler, exchange, message = std::move(message)] {
        if (exchange->hung_up()) return;
        try {
          const Json body = Json::parse(message.body);
          Fields fields(body);
          handler(fields, message, exchange);
          fields.log_unread();
        } catch (const std::exception& failure) {
          exchange->fail(http::Error::from(failure));
        }
      };
      if (!pool_.try_post(size, std::move(job))) throw http::Error(503, "the server is busy; try again");
    };
  }

  std::string fresh_id() { return fmt::format("{:016x}{:016x}", id_prefix_, next_id_++); }

  static uint64_t random_bits() {
    std::random_device device;
    return uint64_t{device()} << 32 | device();
  }

  Engine& engine_;
  const HttpOptions options_;
  const SplitwiseConfig splitwise_;
  const std::shared_ptr<Quota> quota_;
  const uint64_t id_prefix_ = random_bits();
  std::atomic<uint64_t> next_id_ = random_bits();
  std::atomic<bool> stopping_ = false;
  const std::unique_ptr<ControlRoutes> control_;
  const http::Routes routes_;
  http::WorkPool pool_{kPoolThreads, kPoolBytes};
  http::Server server_;
};

}  // namespace

struct ApiServer::Parts {
  explicit Parts(const HttpOptions& given) : options(given), listener(given.host, given.port, given.access) {}

  HttpOptions options;
  http::Listener listener;
  std::string url = listener.url();
  std::optional<Front> front;
};

ApiServer::ApiServer(const HttpOptions& options) : parts_(std::make_unique<Parts>(options)) {}

ApiServer::~ApiServer() = default;

std::string ApiServer::url() const { return parts_->url; }

void ApiServer::start(Engine& engine, const Config& config, WeightControl* control) {
  BATON_CHECK(parts_->listener.descriptor() >= 0);
  parts_->front.emplace(std::move(parts_->listener), engine, config, parts_->options, control);
}

void ApiServer::drain(std::function<void()> done) { parts_->front->drain(std::move(done)); }

void ApiServer::stop() { parts_->front.reset(); }

}  // namespace baton

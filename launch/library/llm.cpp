#include <ctime>

#include "engine/http/control_fields.h"
#include "engine/http/openai/embeddings.h"
#include "engine/http/openai/model_routes.h"
#include "engine/http/openai/requests.h"
#include "launch/library/boundary.h"
#include "launch/library/llm_server.h"

namespace baton {
namespace {

/// Has `read` take the fields of a body. What the server answers with a 4xx is std::invalid_argument.
template <class Read>
auto with_fields(std::string_view body, Read read) {
  try {
    return at_boundary([&] {
      const Json json = Json::parse(body);
      Fields fields(json);
      auto result = read(fields);
      fields.log_unread();
      return result;
    });
  } catch (const http::Error& error) {
    if (error.status() < 500) throw std::invalid_argument(error.what());
    throw;
  }
}

auto reader_of(std::string_view route) {
  if (route == "/v1/completions") return openai::read_completion;
  if (route == "/v1/chat/completions") return openai::read_chat_completion;
  if (route == "/v1/embeddings") return openai::read_embeddings;
  reject("the route is {}; expected /v1/completions, /v1/chat/completions or /v1/embeddings", excerpt(route));
}

Json update_weights(Fields& fields, const LocalEngine& local) {
  WeightControl* control = local.control();
  if (control == nullptr) reject("weights can be updated only if the LLM was made with dynamic_load_weight");
  const WeightVersion version = control->update(read_weight_update(fields)).version;
  return Json::Object{{"version", version.name}, {"system_fingerprint", version.numerics_id}};
}

/// Nothing, for a route that runs the model.
auto answerer_of(std::string_view route) -> Json (*)(Fields&, const LocalEngine&) {
  if (route == "/v1/update_weights") return update_weights;
  if (route == "/tokenize")
    return [](Fields& fields, const LocalEngine& local) { return openai::tokenize(fields, local.engine()); };
  if (route == "/detokenize")
    return
        [](Fields& fields, const LocalEngine& local) { return openai::detokenize(fields, local.engine()); };
  return nullptr;
}

}  // namespace

std::shared_lock<std::shared_mutex> LLM::Server::enter() {
  if (closed_) return {};
  std::shared_lock lock(users_);
  if (closed_) lock.unlock();
  return lock;
}

void LLM::Server::abort(const std::vector<RequestHandle>& handles) {
  if (const std::shared_lock lock = enter()) {
    for (const RequestHandle handle : handles) local_->engine().abort(handle);
  }
}

Call LLM::Server::read(std::string_view route, std::string_view body) {
  return use([&](const LocalEngine& local) {
    if (local.control() != nullptr && local.control()->status().standing.asleep.any())
      throw std::runtime_error("the LLM has no weights; update_weights gives it some");
    return with_fields(body, [&](Fields& fields) {
      const Origin origin{.request_id = fields.string("request_id").value_or(std::to_string(calls_++)),
                          .created = std::time(nullptr),
                          .arrived = Clock::now()};
      return reader_of(route)(fields, {.engine = local.engine(),
                                       .splitwise = local.config().splitwise,
                                       .origin = origin,
                                       .cached_tokens = true});
    });
  });
}

void LLM::Server::close() {
  const std::lock_guard closing(closing_);
  if (closed_.exchange(true)) return;
  if (WeightControl* control = local_->control()) control->close();  // an update is the only long use
  const std::lock_guard alone(users_);
  local_.reset();
}

LLM::LLM(const std::string& model, const std::vector<std::string>& flags, const StartOptions& start)
    : server_(std::make_shared<Server>(EngineOrder{.model = model, .flags = flags}, start)) {}

LLM::~LLM() { close(); }

std::string LLM::call(std::string_view route, std::string_view body, const WaitHook& while_waiting) {
  if (const auto answer = answerer_of(route)) {
    return server_->use([&](const LocalEngine& local) {
      return with_fields(body, [&](Fields& fields) { return answer(fields, local).dump(); });
    });
  }
  if (at_boundary([&] { return Json::parse(body)["stream"] == Json(true); }))
    throw std::invalid_argument("stream is true, which takes an LLM::Batch");
  Batch batch(*this);
  batch.add(route, body);
  Reply reply = std::move(batch.next(while_waiting).front());
  if (!reply.error.empty()) throw std::runtime_error(reply.error);
  return std::move(reply.json);
}

std::string LLM::metrics() const {
  return server_->use([](const LocalEngine& local) { return local.engine().metrics(); });
}

void LLM::close() { server_->close(); }

}  // namespace baton

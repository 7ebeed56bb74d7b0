#include "engine/http/control_routes.h"

#include "common/cluster_key.h"
#include "common/log.h"
#include "engine/http/control_fields.h"

namespace baton {
namespace {

using ExchangePtr = std::shared_ptr<http::Exchange>;
/// Returns the reply's `result`.
using Action = Json (*)(WeightControl&, Fields&);

// One call may be long. The others abort requests, or are refused at once.
constexpr int kThreads = 3;
constexpr size_t kPoolBytes = size_t{64} << 20, kJobOverheadBytes = 65536;
constexpr Tags kEverything{.weights = true, .kv_cache = true};

double seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

Json describe(const ControlStatus& status) {
  const bool has_weights = !status.version.name.empty();
  Json::Array asleep;
  if (status.standing.asleep.weights) asleep.emplace_back("weight");
  if (status.standing.asleep.kv_cache) asleep.emplace_back("kv_cache");
  return Json::Object{{"version", has_weights ? Json(status.version.name) : Json()},
                      {"system_fingerprint", has_weights ? Json(status.version.numerics_id) : Json()},
                      {"is_paused", status.standing.pause.has_value()},
                      {"asleep", std::move(asleep)}};
}

Json update(WeightControl& control, Fields& fields) {
  const UpdateResult done = control.update(read_weight_update(fields));
  Json result = describe({done.version, control.status().standing});
  result.set("in_place", done.in_place);
  result.set("load_seconds", seconds(done.load_time));
  result.set("drain_seconds", seconds(done.drain_time));
  result.set("stop_seconds", seconds(done.stop_time));
  return result;
}

Json pause(WeightControl& control, Fields& fields) {
  control.pause(read_pause_mode(fields), read_drain_timeout(fields));
  return describe(control.status());
}

Json resume(WeightControl& control, Fields& /*fields*/) {
  control.resume();
  return describe(control.status());
}

Json sleep(WeightControl& control, Fields& fields) {
  control.sleep(read_tags(fields), read_pause_mode(fields), read_drain_timeout(fields));
  return describe(control.status());
}

Json wake(WeightControl& control, Fields& fields) {
  control.wake(read_tags(fields));
  return describe(control.status());
}

Json clear(WeightControl& control, Fields& /*fields*/) {
  control.sleep(kEverything);
  return describe(control.status());
}

Json reload(WeightControl& control, Fields& /*fields*/) {
  control.reload();
  return describe(control.status());
}

Json abort(WeightControl& control, Fields& fields) {
  const std::vector<std::string> aborted = control.abort(read_abort_ids(fields));
  return Json::Object{{"aborted", Json::Array(aborted.begin(), aborted.end())}};
}

// Never 502 or 503: the front of several replicas would make the call again.
http::Error error_of(const std::exception& failure) {
  const auto* error = dynamic_cast<const ControlError*>(&failure);
  if (error == nullptr) return http::Error::from(failure);
  using Cause = ControlError::Cause;
  return {error->cause() == Cause::kConflict  ? 409
          : error->cause() == Cause::kTimeout ? 504
                                              : 500,
          error->what()};
}

void answer(Action action, WeightControl& control, const http::Message& message, http::Exchange& exchange) {
  Json reply = Json::Object{{"request_id", "control-" + random_nonce()},
                            {"status", "success"},
                            {"error_message", nullptr},
                            {"result", nullptr}};
  int status = 200;
  try {
    const Json arguments = control_arguments(message);
    Fields fields(arguments);
    reply.set("result", action(control, fields));
    fields.log_unread();
  } catch (const std::exception& failure) {
    const http::Error error = error_of(failure);
    log::warning("{} was refused: {}", message.path, error.what());
    status = error.status();
    reply.set("status", "error");
    reply.set("error_message", error.what());
    reply.set("error", Json::parse(error.body())["error"]);
  }
  exchange.reply(status, http::kJsonType, reply.dump());
}

}  // namespace

ControlRoutes::ControlRoutes(WeightControl& control) : control_(control), pool_(kThreads, kPoolBytes) {}

void ControlRoutes::add_to(http::Routes& routes) {
  const auto act = [&](const char* method, std::initializer_list<const char*> paths, Action action) {
    const auto handler = [this, action](http::Message message, const ExchangePtr& exchange) {
      if (message.method == "HEAD")
        throw http::Error(405, fmt::format("{} takes GET, not HEAD", message.path));
      const size_t size = message.body.size() + kJobOverheadBytes;
      auto job = [this, action, exchange, message = std::move(message)] {
        answer(action, control_, message, *exchange);
      };
      if (!pool_.try_post(size, std::move(job))) throw http::Error(503, "the server is busy; try again");
    };
    for (const char* path : paths) routes.add(method, path, handler);
  };
  act("POST", {"/v1/update_weights"}, update);
  act("POST", {"/v1/pause", "/pause"}, pause);
  act("POST", {"/v1/resume", "/resume"}, resume);
  act("POST", {"/v1/sleep", "/sleep"}, sleep);
  act("POST", {"/v1/wakeup", "/wake_up"}, wake);
  act("POST", {"/v1/abort_requests"}, abort);
  act("GET", {"/clear_load_weight"}, clear);
  act("GET", {"/update_model_weight"}, reload);

  const auto tell = [&](std::initializer_list<const char*> paths, Json (*word)(const ControlStatus&)) {
    for (const char* path : paths) {
      routes.add("GET", path, [this, word](const http::Message&, const ExchangePtr& exchange) {
        exchange->reply(200, http::kJsonType, word(control_.status()).dump());
      });
    }
  };
  tell({"/v1/weights"}, describe);
  tell({"/v1/is_paused", "/is_paused"}, [](const ControlStatus& status) -> Json {
    return Json::Object{{"is_paused", status.standing.pause.has_value()}};
  });
  tell({"/is_sleeping"}, [](const ControlStatus& status) -> Json {
    return Json::Object{{"is_sleeping", status.standing.asleep.any()}};
  });
}

void ControlRoutes::require_awake() const {
  const ControlStatus status = control_.status();
  if (!status.standing.asleep.any()) return;
  throw http::Error(503, status.version.name.empty() ? "the server has no weights yet; see /v1/update_weights"
                                                     : "the server is asleep; see /v1/wakeup");
}

}  // namespace baton

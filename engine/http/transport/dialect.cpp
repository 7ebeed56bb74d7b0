#include "engine/http/transport/dialect.h"

#include <fmt/core.h>

#include "common/json.h"

namespace baton::http {
namespace {

std::string_view anthropic_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    case 504: return "timeout_error";
    default: return status < 500 ? "invalid_request_error" : "api_error";
  }
}

Json details_of(const Error& error) { return Json::parse(error.body())["error"]; }

// OpenAI's clients raise only on an event that has the member `error`.
std::string responses_event(const Error& error, int64_t sequence_number) {
  const Json details = details_of(error);
  return Json(Json::Object{{"type", "error"},
                           {"sequence_number", sequence_number},
                           {"code", "server_error"},
                           {"message", details["message"]},
                           {"param", details["param"]},
                           {"error", details}})
      .dump();
}

}  // namespace

Dialect dialect_of(std::string_view path) {
  if (path.starts_with("/v1/messages")) return Dialect::kAnthropic;
  return path.starts_with("/v1/responses") ? Dialect::kResponses : Dialect::kOpenAi;
}

std::string error_body(const Error& error, Dialect dialect) {
  if (dialect != Dialect::kAnthropic) return error.body();
  Json details = Json::Object{{"type", anthropic_type(error.status())}, {"message", error.what()}};
  // On this code the official client's tool runner goes on without a thread.
  if (details_of(error)["param"] == "thread")
    details.set("details", Json::Object{{"error_code", "thread_unsupported_request"}});
  return Json(Json::Object{{"type", "error"}, {"error", details}}).dump();
}

std::string failure_events(const Error& error, Dialect dialect, int64_t sequence_number) {
  if (dialect == Dialect::kOpenAi) return fmt::format("data: {}\n\ndata: [DONE]\n\n", error.body());
  return fmt::format("event: error\ndata: {}\n\n", dialect == Dialect::kResponses
                                                       ? responses_event(error, sequence_number)
                                                       : error_body(error, dialect));
}

}  // namespace baton::http

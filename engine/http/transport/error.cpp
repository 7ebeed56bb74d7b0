#include "engine/http/transport/error.h"

#include "common/errors.h"
#include "common/json.h"
#include "common/log.h"
#include "common/long_wait.h"

namespace baton::http {
namespace {

// "NotFoundError" for 404.
std::string error_type(int status) {
  std::string type(reason_phrase(status));
  std::erase(type, ' ');
  return type.ends_with("Error") ? type : type + "Error";
}

}  // namespace

Error Error::from(const std::exception& failure) {
  if (const auto* error = dynamic_cast<const Error*>(&failure)) return *error;
  if (const auto* input = dynamic_cast<const InputError*>(&failure)) {
    return {400, input->what(), input->field().substr(0, input->field().find_first_of(".["))};
  }
  if (dynamic_cast<const Overloaded*>(&failure) != nullptr) return {503, failure.what()};
  log::error("a request failed: {}", failure.what());
  return {500, failure.what()};
}

std::string Error::body() const {
  const Json::Object error{{"message", what()},
                           {"type", error_type(status_)},
                           {"param", param_.empty() ? Json() : Json(param_)},
                           {"code", status_}};
  return Json(Json::Object{{"error", error}}).dump();
}

std::string_view reason_phrase(int status) {
  switch (status) {
    case 200: return "OK";
    case 400: return "Bad Request";
    case 401: return "Unauthorized";
    case 403: return "Forbidden";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 408: return "Request Timeout";
    case 409: return "Conflict";
    case 413: return "Content Too Large";
    case 429: return "Too Many Requests";
    case 431: return "Request Header Fields Too Large";
    case 500: return "Internal Server Error";
    case 502: return "Bad Gateway";
    case 503: return "Service Unavailable";
    case 504: return "Gateway Timeout";
    case 508: return "Loop Detected";
    default: return "";
  }
}

}  // namespace baton::http

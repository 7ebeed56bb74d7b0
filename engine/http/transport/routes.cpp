#include "engine/http/transport/routes.h"

#include <fmt/core.h>

#include <utility>

namespace baton::http {

void Routes::add(const std::string& method, const std::string& path, Handler handler) {
  if (method == "GET") by_path_[path]["HEAD"] = handler;
  by_path_[path][method] = std::move(handler);
}

void Routes::operator()(Message message, const std::shared_ptr<Exchange>& exchange) const {
  std::string path(message.route());
  const auto route = by_path_.find(path);
  if (route == by_path_.end()) {
    if (!otherwise_) throw Error(404, fmt::format("there is no route {}", path));
    return otherwise_(std::move(message), exchange);
  }
  message.path = std::move(path);

  const auto handler = route->second.find(message.method);
  if (handler == route->second.end()) {
    std::string allowed;
    for (const auto& entry : route->second) allowed += (allowed.empty() ? "" : ", ") + entry.first;
    exchange->set_header("Allow", allowed);
    throw Error(405, fmt::format("{} takes {}, not {}", message.path, allowed, message.method));
  }
  handler->second(std::move(message), exchange);
}

}  // namespace baton::http

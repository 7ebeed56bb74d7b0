// Chooses a handler by method and path.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "engine/http/transport/exchange.h"

namespace baton::http {

class Routes {
 public:
  void add(const std::string& method, const std::string& path, Handler handler);
  /// For the paths that have no route, which are passed on as they came.
  void otherwise(Handler handler) { otherwise_ = std::move(handler); }

  /// A Handler. HEAD is served as GET, and one slash at the end of a path is ignored.
  /// Throws Error 404 or 405.
  void operator()(Message message, const std::shared_ptr<Exchange>& exchange) const;

 private:
  std::map<std::string, std::map<std::string, Handler>> by_path_;
  Handler otherwise_;
};

}  // namespace baton::http

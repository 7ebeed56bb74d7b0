// What every request passes before its handler: CORS, and the API key.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/hash.h"
#include "engine/http/transport/access.h"
#include "engine/http/transport/exchange.h"

namespace baton::http {

class Guard {
 public:
  explicit Guard(const Access& access);

  /// Whether a request with this head has the key that it needs. If not, its body need not be read.
  bool admits(const Message& head) const;

  /// Sets the reply's CORS headers and Message::api_key. Returns false if it has answered the request.
  bool screen(Message& message, Exchange& exchange) const;

 private:
  /// The key that the request presents, if it is one of ours.
  std::optional<std::string_view> valid_key(const Message& message) const;
  bool knows(std::string_view key) const;
  void allow_origin(std::string_view origin, Exchange& exchange) const;
  void answer_preflight(const Message& message, Exchange& exchange) const;

  const CorsOptions cors_;
  std::vector<Digest> keys_;
};

}  // namespace baton::http

#include "engine/http/transport/guard.h"

#include <fmt/core.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "common/trim.h"

namespace baton::http {
namespace {

/// These need no key: health, metrics, and the page at "/", which a browser must load before it can send one.
constexpr std::array<std::string_view, 6> kOpenPaths{"/",        "/health", "/health_generate",
                                                     "/metrics", "/ping",   "/registered_number"};

/// Browsers send these without asking, or would be of no use without them.
const std::vector<std::string> kUsualHeaders{"accept", "accept-language", "content-language", "content-type"};

bool needs_key(const Message& message) {
  const bool reads = message.method == "GET" || message.method == "HEAD" || message.route() == "/ping";
  return !reads || std::ranges::count(kOpenPaths, message.route()) == 0;
}

bool equal_in_any_case(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  if (!equal_in_any_case(authorization.substr(0, kScheme.size()), kScheme)) return {};
  return trimmed(authorization.substr(kScheme.size()));
}

bool allows(const std::vector<std::string>& list, std::string_view item) {
  return std::ranges::any_of(
      list, [item](const std::string& entry) { return entry == "*" || equal_in_any_case(entry, item); });
}

}  // namespace

Guard::Guard(const Access& access) : cors_(access.cors) {
  for (const std::string& key : access.api_keys) keys_.push_back(Sha256().add(key).finish());
}

bool Guard::admits(const Message& head) const { return keys_.empty() || !needs_key(head) || valid_key(head); }

bool Guard::screen(Message& message, Exchange& exchange) const {
  if (!cors_.origins.empty()) {
    exchange.set_header("Vary", "Origin");
    const std::string_view origin = message.header("origin");
    if (!origin.empty() && allows(cors_.origins, origin)) allow_origin(origin, exchange);
    if (message.method == "OPTIONS" && !message.header("access-control-request-method").empty()) {
      answer_preflight(message, exchange);  // which never carries a key
      return false;
    }
  }
  if (keys_.empty()) return true;
  message.api_key = valid_key(message).value_or("");
  if (!message.api_key.empty() || !needs_key(message)) return true;
  const bool tried = !message.header("authorization").empty() || !message.header("x-api-key").empty();
  exchange.set_header("WWW-Authenticate", "Bearer");
  exchange.fail({401, fmt::format("{}; send it as 'Authorization: Bearer KEY' or as 'x-api-key: KEY'",
                                  tried ? "the API key is wrong" : "this server needs an API key")});
  return false;
}

std::optional<std::string_view> Guard::valid_key(const Message& message) const {
  for (const std::string_view key :
       {bearer_token(message.header("authorization")), message.header("x-api-key")}) {
    if (!key.empty() && knows(key)) return key;
  }
  return std::nullopt;
}

// Digests are compared, all of them and in full, so the time says nothing of a key's bytes or its length.
bool Guard::knows(std::string_view key) const {
  const Digest digest = Sha256().add(key).finish();
  bool known = false;
  for (const Digest& ours : keys_) known |= CRYPTO_memcmp(ours.data(), digest.data(), digest.size()) == 0;
  return known;
}

void Guard::allow_origin(std::string_view origin, Exchange& exchange) const {
  exchange.set_header("Access-Control-Allow-Origin", origin);
  exchange.set_header("Access-Control-Expose-Headers",
                      "Request-Id, Retry-After, X-Baton-Instance, X-Request-Id");
  if (cors_.credentials) exchange.set_header("Access-Control-Allow-Credentials", "true");
}

void Guard::answer_preflight(const Message& message, Exchange& exchange) const {
  const auto refuse = [&exchange](std::string_view item, std::string_view flag) {
    exchange.fail({400, fmt::format("'{}' is not among this server's {}", item, flag)});
  };
  const std::string_view origin = message.header("origin");
  const std::string_view method = message.header("access-control-request-method");
  const std::string_view names = message.header("access-control-request-headers");
  if (!allows(cors_.origins, origin)) return refuse(origin, "--allowed-origins");
  if (!allows(cors_.methods, method)) return refuse(method, "--allowed-methods");
  for (size_t begin = 0, end = 0; begin < names.size(); begin = end + 1) {
    end = std::min(names.find(',', begin), names.size());
    const std::string_view name = trimmed(names.substr(begin, end - begin));
    if (!allows(cors_.headers, name) && !allows(kUsualHeaders, name))
      return refuse(name, "--allowed-headers");
  }
  exchange.set_header("Access-Control-Allow-Methods", method);
  if (!names.empty()) exchange.set_header("Access-Control-Allow-Headers", names);
  exchange.set_header("Access-Control-Max-Age", "600");
  exchange.reply(200, "", "");
}

}  // namespace baton::http

// A server of OpenAI's API, as a client names it.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

namespace baton::client {

struct Endpoint {
  std::string label = "the server";  // for messages
  std::string url;                   // without /v1
  std::string api_key;
  std::string ca_file;           // empty: the system's authorities
  double timeout_seconds = 600;  // for one request, with its whole reply
  bool direct = false;           // past any proxy that the environment names, as loopback always is
};

inline bool has_control(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char c) { return c < ' '; });
}

/// Without a final / or /v1. Nothing unless it is an HTTP or HTTPS URL.
inline std::optional<std::string> base_url(std::string_view url) {
  for (const std::string_view end : {"/", "/v1"}) {
    if (url.ends_with(end)) url.remove_suffix(end.size());
  }
  if (!(url.starts_with("http://") || url.starts_with("https://")) || has_control(url)) return std::nullopt;
  return std::string(url);
}

}  // namespace baton::client

// The flags of `baton chat`, apart from those of the server that it starts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/json.h"
#include "launch/client/endpoint.h"

namespace baton::chat {

struct Options {
  client::Endpoint endpoint{.timeout_seconds = 3600};  // with no URL: a server of its own
  std::string model_name;                              // empty: the server's first
  std::string system_prompt;
  std::optional<std::string> quick;  // the only message; "-" stands for all of standard input
  Json fields = Json::Object{};      // of each request
};

}  // namespace baton::chat

// The flags of `baton batch`, apart from those of the server that it starts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "launch/client/endpoint.h"

namespace baton::batch {

struct Options {
  std::string input, output;                                // "-" is standard input, or standard output
  client::Endpoint endpoint{.timeout_seconds = 24 * 3600};  // with no URL: a server of its own
  int concurrency = 0;                                      // 0 until it is settled
  double patience_seconds = 60;                             // with a server that cannot be reached
  bool retry_failed = false;
  std::optional<int64_t> seed;  // from which lines without a seed get theirs
  std::string own_model;        // the name in the replies of its own server
};

}  // namespace baton::batch

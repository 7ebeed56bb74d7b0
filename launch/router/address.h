// Where an HTTP server listens.
#pragma once

#include <string>
#include <string_view>

#include "common/address.h"

namespace baton::router {

struct Address {
  std::string host;  // without brackets
  int port = 0;

  /// Reads HOST:PORT, also after "http://". Throws InputError naming `flag`.
  static Address parse(std::string_view flag, std::string_view text);
  /// "127.0.0.1:8000" or "[::1]:8000".
  std::string text() const;

  bool operator==(const Address&) const = default;
};

/// This machine's address on the way to `peer`, whose host is numeric. Nothing is sent. Throws
/// std::system_error when there is no way.
std::string own_address_towards(const Address& peer);

}  // namespace baton::router

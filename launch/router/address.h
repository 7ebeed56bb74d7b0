// Where an HTTP server listens.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/address.h"
#include "engine/http/transport/access.h"

namespace baton::router {

struct Address {
  std::string host;  // without brackets
  int port = 0;
  std::optional<http::TlsPeer> tls;  // nothing: it speaks plain HTTP

  /// Reads HOST:PORT, also after "http://" or "https://". Throws InputError naming `flag`.
  static Address parse(std::string_view flag, std::string_view text);
  /// "127.0.0.1:8000" or "[::1]:8000".
  std::string text() const;

  /// A port is the same one whatever it speaks.
  bool operator==(const Address& other) const { return host == other.host && port == other.port; }
};

/// This machine's address on the way to `peer`, whose host is numeric. Nothing is sent. Throws
/// std::system_error when there is no way.
std::string own_address_towards(const Address& peer);

}  // namespace baton::router

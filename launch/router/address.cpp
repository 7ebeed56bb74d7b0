#include "launch/router/address.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <charconv>

#include "common/errors.h"
#include "common/files.h"

namespace baton::router {

Address Address::parse(std::string_view flag, std::string_view text) {
  std::string_view rest = text;
  if (rest.starts_with("http://")) rest.remove_prefix(7);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const size_t colon = rest.rfind(':');
  std::string_view host = rest.substr(0, colon);
  const std::string_view digits = colon == std::string_view::npos ? "" : rest.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);

  int port = 0;
  const char* end = std::from_chars(digits.begin(), digits.end(), port).ptr;
  const bool bad_host =
      host.empty() || host.find_first_of(bracketed ? "/ " : "/ :") != std::string_view::npos;
  if (bad_host || end != digits.end() || port < 1 || port > 65535)
    reject("{} is '{}'; expected HOST:PORT, such as 127.0.0.1:9000 or [::1]:9000", flag, text);
  return {std::string(host), port};
}

std::string Address::text() const { return host_and_port(host, port); }

std::string own_address_towards(const Address& peer) {
  const SocketAddress target = numeric_address(peer.host, peer.port);

  // Connecting a datagram socket only chooses its route.
  const FileDescriptor probe(socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (!probe || connect(probe.get(), target->ai_addr, target->ai_addrlen) != 0 ||
      getsockname(probe.get(), own, &size) != 0) {
    throw_errno("no route to " + peer.host);
  }
  std::array<char, NI_MAXHOST> host{};
  BATON_CHECK(getnameinfo(own, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0);
  return host.data();
}

}  // namespace baton::router

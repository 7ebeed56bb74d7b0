#include "launch/router/address.h"

#include <netdb.h>
#include <sys/socket.h>

#include <charconv>

#include "common/errors.h"
#include "common/files.h"

namespace baton::router {

Address Address::parse(std::string_view flag, std::string_view text) {
  std::string_view rest = text;
  const bool tls = rest.starts_with("https://");
  if (tls || rest.starts_with("http://")) rest.remove_prefix(rest.find("//") + 2);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const size_t colon = rest.rfind(':');
  const std::string_view written = rest.substr(0, colon), host = without_brackets(written);
  const std::string_view digits = colon == std::string_view::npos ? "" : rest.substr(colon + 1);

  int port = 0;
  const char* end = std::from_chars(digits.begin(), digits.end(), port).ptr;
  const bool bad_host =
      host.empty() || host.find_first_of(host != written ? "/ " : "/ :") != std::string_view::npos;
  if (bad_host || end != digits.end() || port < 1 || port > 65535)
    reject("{} is '{}'; expected HOST:PORT, such as 127.0.0.1:9000 or [::1]:9000", flag, text);
  Address address{std::string(host), port};
  if (tls) address.tls = {.name = address.host};
  return address;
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
  return numeric_host(*own);
}

}  // namespace baton::router

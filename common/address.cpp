#include "common/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>

#include "common/errors.h"

namespace baton {

std::string host_and_port(std::string_view host, int port) {
  return is_ipv6(host) ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

SocketAddress numeric_address(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    reject("'{}' is not a numeric address", host);
  }
  return {found, ::freeaddrinfo};
}

std::vector<std::string> outward_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_errno("cannot list this host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<std::string> v4, v6;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING)
      continue;
    std::array<char, NI_MAXHOST> text{};
    const socklen_t size = each->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    if (::getnameinfo(each->ifa_addr, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0)
      continue;
    const std::string host = text.data();
    // One with a scope means nothing on another machine.
    if (host.find('%') == std::string::npos) (is_ipv6(host) ? v6 : v4).push_back(host);
  }
  return v4.empty() ? v6 : v4;
}

}  // namespace baton

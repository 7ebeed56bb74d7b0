#include "common/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>

#include "common/errors.h"

namespace baton {
namespace {

std::string address_text(int family, const void* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  BATON_CHECK(::inet_ntop(family, address, text.data(), text.size()) != nullptr);
  return text.data();
}

}  // namespace

std::string host_and_port(std::string_view host, int port) {
  return is_ipv6(host) ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

std::string_view without_brackets(std::string_view host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

bool is_loopback(std::string_view host) {
  const std::optional<std::string> address = parse_address(host);
  return address && (address->starts_with("127.") || address == "::1");
}

std::optional<std::string> parse_address(std::string_view host) {
  if (host == "localhost") return "127.0.0.1";
  if (host.find('\0') != std::string_view::npos) return {};
  const std::string text(without_brackets(host));
  if (in_addr v4{}; ::inet_pton(AF_INET, text.c_str(), &v4) == 1) return address_text(AF_INET, &v4);
  in6_addr v6{};
  if (::inet_pton(AF_INET6, text.c_str(), &v6) != 1) return {};
  return IN6_IS_ADDR_V4MAPPED(&v6) ? address_text(AF_INET, &v6.s6_addr[12]) : address_text(AF_INET6, &v6);
}

std::string resolve_address(std::string_view host) {
  if (const std::optional<std::string> address = parse_address(host)) return *address;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = host.find('\0') != std::string_view::npos
                        ? EAI_NONAME
                        : ::getaddrinfo(std::string(host).c_str(), nullptr, &hints, &first);
  if (error != 0) reject("cannot look up '{}': {}", host, ::gai_strerror(error));
  const SocketAddress owner(first, ::freeaddrinfo);
  for (const addrinfo* found = first; found; found = found->ai_next) {
    if (found->ai_family == AF_INET)
      return address_text(AF_INET, &reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_addr);
  }
  return address_text(AF_INET6, &reinterpret_cast<const sockaddr_in6*>(first->ai_addr)->sin6_addr);
}

SocketAddress numeric_address(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    reject("'{}' is not a numeric address", host);
  }
  return {found, ::freeaddrinfo};
}

std::string numeric_host(const sockaddr& address) {
  if (address.sa_family != AF_INET && address.sa_family != AF_INET6) return "";
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(&address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::vector<std::string> outward_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_errno("cannot list this host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<std::string> v4, v6;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING)
      continue;
    const std::string host = numeric_host(*each->ifa_addr);
    // One with a scope means nothing on another machine.
    if (!host.empty() && host.find('%') == std::string::npos) (is_ipv6(host) ? v6 : v4).push_back(host);
  }
  return v4.empty() ? v6 : v4;
}

}  // namespace baton

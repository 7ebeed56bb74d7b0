// Network addresses, as text and as the socket calls take them. Nothing here looks a name up.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct addrinfo;

namespace baton {

/// `host` has no brackets.
inline bool is_ipv6(std::string_view host) { return host.find(':') != std::string_view::npos; }

/// Whether a numeric host stands for all of a machine's addresses.
inline bool is_wildcard(std::string_view host) { return host == "0.0.0.0" || host == "::"; }

/// "127.0.0.1:8000" or "[::1]:8000".
std::string host_and_port(std::string_view host, int port);

using SocketAddress = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

/// Throws InputError unless `host` is numeric.
SocketAddress numeric_address(const std::string& host, int port);

/// Those at which other machines may reach this one: its IPv4 addresses or, if it has none, its IPv6 ones.
std::vector<std::string> outward_addresses();

}  // namespace baton

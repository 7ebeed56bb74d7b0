// Network addresses, as text and as the socket calls take them. Nothing here looks a name up.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct addrinfo;
struct sockaddr;

namespace baton {

/// `host` has no brackets.
inline bool is_ipv6(std::string_view host) { return host.find(':') != std::string_view::npos; }

/// Whether a numeric host stands for all of a machine's addresses.
inline bool is_wildcard(std::string_view host) { return host == "0.0.0.0" || host == "::"; }

/// "127.0.0.1:8000" or "[::1]:8000".
std::string host_and_port(std::string_view host, int port);
/// "::1" for "[::1]". Any other host stays as it is.
std::string_view without_brackets(std::string_view host);

/// "localhost", 127.0.0.0/8, ::1 and ::ffff:127.0.0.0/104, with or without brackets. No name is looked up.
bool is_loopback(std::string_view host);

/// `host` in its usual numeric form, without brackets, if it is a numeric address or "localhost". An IPv4
/// address that is mapped into IPv6 becomes plain IPv4. No name is looked up.
std::optional<std::string> parse_address(std::string_view host);

/// The same for any name, preferring IPv4. It blocks while a name is looked up, and throws InputError.
std::string resolve_address(std::string_view host);

using SocketAddress = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

/// Throws InputError unless `host` is numeric.
SocketAddress numeric_address(const std::string& host, int port);
/// The host of a socket's address, numeric. Empty unless it is an IP address.
std::string numeric_host(const sockaddr& address);

/// Those at which other machines may reach this one: its IPv4 addresses or, if it has none, its IPv6 ones.
std::vector<std::string> outward_addresses();

}  // namespace baton

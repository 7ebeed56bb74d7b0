#include "engine/http/transport/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>

#include "common/address.h"
#include "common/errors.h"

namespace baton::http {
namespace {

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

SocketAddress resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    reject("--host '{}' is not an address: {}", host, gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

// Every client can reach "localhost" over IPv4, and not every one over IPv6.
const addrinfo* prefer_ipv4(const addrinfo* first) {
  for (const addrinfo* address = first; address; address = address->ai_next) {
    if (address->ai_family == AF_INET) return address;
  }
  return first;
}

[[noreturn]] void reject_address(const std::string& host, int port) {
  const int error = errno;
  const std::string reason = std::generic_category().message(error);
  if (error == EADDRINUSE || error == EACCES) reject("cannot use --port {} on {}: {}", port, host, reason);
  reject("cannot listen on --host '{}': {}", host, reason);
}

int bound_port(int socket) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } address{};
  socklen_t size = sizeof address;
  if (getsockname(socket, &address.any, &size) != 0) throw_errno("getsockname");
  return ntohs(address.any.sa_family == AF_INET6 ? address.v6.sin6_port : address.v4.sin_port);
}

}  // namespace

Listener::Listener(const std::string& host, int port, const Access& access)
    : access_(access), host_(without_brackets(host)) {
  if (port < 0 || port > 65535) reject("--port is {}; expected 0 to 65535", port);
  if (access.tls.enabled()) tls_.emplace(access.tls);
  const SocketAddress addresses = resolve(host_, port);
  const addrinfo& address = *prefer_ipv4(addresses.get());
  ipv6_ = address.ai_family == AF_INET6;

  socket_ = FileDescriptor(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket_) reject_address(host, port);
  if (ipv6_) set_option(socket_.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  // Sockets bound with SO_REUSEADDR share a port until one listens, and a second server would learn of the
  // first only after loading its model. So it is used only to get past an earlier server's dead connections.
  if (bind(socket_.get(), address.ai_addr, address.ai_addrlen) != 0) {
    set_option(socket_.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(socket_.get(), address.ai_addr, address.ai_addrlen) != 0) reject_address(host, port);
  }
  port_ = bound_port(socket_.get());
}

void Listener::listen() {
  set_option(socket_.get(), SOL_SOCKET, SO_REUSEADDR, 1);  // connections inherit it, for the next server
  if (::listen(socket_.get(), SOMAXCONN) != 0) reject_address(host_, port_);
}

int Listener::accept() const {
  const int connection = accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (connection >= 0) set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  return connection;
}

std::string Listener::url() const { return (tls_ ? "https://" : "http://") + host_and_port(host_, port_); }

}  // namespace baton::http

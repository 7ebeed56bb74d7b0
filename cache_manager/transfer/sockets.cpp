#include "cache_manager/transfer/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <system_error>

#include "common/address.h"
#include "common/errors.h"

namespace baton::transfer {
namespace {

constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

void set_option(const FileDescriptor& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

/// The kernel's probes end an idle link within a minute if the peer's host has vanished.
void tune(const FileDescriptor& socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 3);
}

std::string host_of(const sockaddr* address) {
  const std::string host = numeric_host(*address);
  return parse_address(host).value_or(host);
}

std::string address_by(int (*ask)(int, sockaddr*, socklen_t*), int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (ask(socket, address, &size) != 0) throw_errno("cannot learn a connection's address");
  return host_of(address);
}

}  // namespace

FileDescriptor listen_at(const std::string& host, int port) {
  const SocketAddress address = numeric_address(host, port);
  FileDescriptor socket(::socket(address->ai_family, SOCK_STREAM | kFlags, 0));
  if (socket) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!socket || ::bind(socket.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    const std::string reason = std::generic_category().message(errno);
    reject("cannot listen for KV transfers at {} port {} (--rdma-comm-ports): {}", host, port, reason);
  }
  return socket;
}

int port_of(const FileDescriptor& listener) {
  sockaddr_in6 address{};  // the port lies where it does in an IPv4 address
  socklen_t size = sizeof address;
  if (::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    throw_errno("cannot learn a socket's port");
  }
  return ntohs(address.sin6_port);
}

Accepted accept_from(const FileDescriptor& listener) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  FileDescriptor socket(::accept4(listener.get(), address, &size, kFlags));
  if (!socket) return {};
  tune(socket);
  return {std::move(socket), host_of(address)};
}

FileDescriptor connect_to(const std::string& host, int port) {
  const SocketAddress address = numeric_address(host, port);
  FileDescriptor socket(::socket(address->ai_family, SOCK_STREAM | kFlags, 0));
  if (!socket) throw_errno("cannot create a socket");
  tune(socket);
  if (::connect(socket.get(), address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS) {
    throw_errno("cannot connect");
  }
  return socket;
}

std::string own_address(int socket) { return address_by(::getsockname, socket); }

std::string peer_address(int socket) { return address_by(::getpeername, socket); }

Bell::Bell() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!event_) throw_errno("cannot create an eventfd");
}

void Bell::ring() { ::eventfd_write(event_.get(), 1); }

bool Bell::wait_for(int socket) {
  std::array<pollfd, 2> watched{{{event_.get(), POLLIN, 0}, {socket, POLLIN, 0}}};
  while (::poll(watched.data(), watched.size(), -1) <= 0) continue;
  eventfd_t rings = 0;
  return ::eventfd_read(event_.get(), &rings) != 0;
}

}  // namespace baton::transfer

#include "comm/local_socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>

#include "common/cluster_key.h"
#include "common/errors.h"

namespace baton {
namespace {

constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr int kBacklog = 8;

class UnixAddress {
 public:
  explicit UnixAddress(const std::string& name) {
    if (name.size() != kNonceSize)
      reject("a socket's name has {} bytes; expected {}", name.size(), kNonceSize);
    const std::string path = "baton-" + name;
    size_ = offsetof(sockaddr_un, sun_path) + 1 + path.copy(address_.sun_path + 1, path.size());
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t size_;
};

FileDescriptor unix_socket() {
  FileDescriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | kFlags, 0));
  if (!socket) throw_errno("cannot create a Unix socket");
  return socket;
}

bool is_our_user(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

}  // namespace

LocalListener::LocalListener() : name_(random_nonce()), socket_(unix_socket()) {
  const UnixAddress address(name_);
  if (::bind(socket_.get(), address.get(), address.size()) != 0 || ::listen(socket_.get(), kBacklog) != 0) {
    throw_errno("cannot listen on a Unix socket");
  }
}

std::optional<ControlSocket> LocalListener::accept() const {
  for (int callers = 0; callers <= kBacklog; ++callers) {
    FileDescriptor caller(::accept4(socket_.get(), nullptr, nullptr, kFlags));
    if (!caller) break;
    if (is_our_user(caller)) return ControlSocket(std::move(caller));
  }
  return std::nullopt;
}

ControlSocket call_local_listener(const std::string& name, const std::string& who) {
  const UnixAddress address(name);
  FileDescriptor socket = unix_socket();
  if (::connect(socket.get(), address.get(), address.size()) != 0) {
    throw_errno(who + " is not on this host, or not in this network namespace");
  }
  if (!is_our_user(socket)) throw std::runtime_error(who + " runs as another user");
  return ControlSocket(std::move(socket));
}

}  // namespace baton

// A bound TCP port, and the terms on which it is open.
#pragma once

#include <optional>
#include <string>

#include "common/files.h"
#include "engine/http/transport/tls.h"

namespace baton::http {

class Listener {
 public:
  /// Takes the port (0: any free one) but refuses connections until `listen`. "::" serves IPv4 too.
  /// Throws InputError naming --host, --port or a flag of TLS.
  Listener(const std::string& host, int port, const Access& access = {});

  void listen();
  /// A non-blocking, close-on-exec connection with TCP_NODELAY, or -1 with errno set. Never blocks.
  int accept() const;
  void close() { socket_ = FileDescriptor(); }

  int descriptor() const { return socket_.get(); }
  bool is_ipv6() const { return ipv6_; }
  int port() const { return port_; }
  const Access& access() const { return access_; }
  /// Nothing for plain HTTP.
  const std::optional<TlsContext>& tls() const { return tls_; }
  /// "http://127.0.0.1:8000" or "https://[::1]:8000".
  std::string url() const;

 private:
  Access access_;
  std::optional<TlsContext> tls_;
  FileDescriptor socket_;
  std::string host_;
  int port_ = 0;
  bool ipv6_ = false;
};

}  // namespace baton::http

// One client's connection. It reads a request, hands it over, sends the reply, and starts again.
#pragma once

namespace boost::asio {
class io_context;
}

namespace baton::http {

class Connections;

/// Only the I/O thread may use it.
class Connection {
 public:
  /// Takes over an accepted socket. The connection belongs to `all` until it closes.
  static void open(boost::asio::io_context& io, Connections& all, int descriptor, bool ipv6);

  virtual ~Connection() = default;

  /// Whether a request has begun to arrive, and its reply has not yet left.
  virtual bool busy() const = 0;
  /// Cuts short a reply that is not complete, and closes once the bytes have left.
  virtual void stop() = 0;
  virtual void close() = 0;
};

}  // namespace baton::http

// A server's open connections. Each reads a request, hands it over, sends the reply, and starts again.
#pragma once

#include <functional>
#include <memory>
#include <unordered_set>
#include <utility>

#include "engine/http/transport/guard.h"
#include "engine/http/transport/server.h"

namespace boost::asio {
class io_context;
}

namespace baton::http {

/// Only the I/O thread may use it.
class Connections {
 public:
  Connections(Handler handler, const Listener& listener, const Limits& limits)
      : handler_(std::move(handler)), guard_(listener.access()), tls_(listener.tls()), limits_(limits) {}

  bool full() const { return open_.size() >= limits_.connections; }
  bool stopping() const { return on_stopped_ != nullptr; }

  /// Takes over an accepted socket.
  void adopt(boost::asio::io_context& io, int descriptor, bool ipv6);
  /// See Server::drain.
  void drain(std::function<void()> done);
  /// Cuts short the replies that are not complete, and closes each connection once its bytes have left.
  /// `done` is called when the last has closed.
  void stop(std::function<void()> done);
  void close_all();

 private:
  class Connection;

  void for_each(void (Connection::*action)());
  void report_progress();

  const Handler handler_;
  const Guard guard_;
  const std::optional<TlsContext> tls_;
  const Limits limits_;
  std::unordered_set<std::shared_ptr<Connection>> open_;
  size_t uploading_ = 0;  // bytes of the bodies that are still arriving
  bool draining_ = false;
  std::unordered_set<const Connection*> awaited_;  // by the drain, each until its present reply has left
  std::function<void()> on_drained_, on_stopped_;
};

}  // namespace baton::http

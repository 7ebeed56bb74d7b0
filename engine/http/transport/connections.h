// What a server's open connections share: its terms, their places, and the progress of a drain or a stop.
#pragma once

#include <functional>
#include <memory>
#include <unordered_set>
#include <utility>

#include "engine/http/transport/connection.h"
#include "engine/http/transport/guard.h"
#include "engine/http/transport/server.h"

namespace baton::http {

/// Only the I/O thread may use it.
class Connections {
 public:
  Connections(Handler its_handler, const Listener& listener, const Limits& its_limits)
      : handler(std::move(its_handler)), guard(listener.access()), tls(listener.tls()), limits(its_limits) {}

  bool full() const { return open_.size() >= limits.connections + limits.surplus; }
  bool draining() const { return draining_; }
  bool stopping() const { return on_stopped_ != nullptr; }
  PortFigures figures() const;

  /// See Server::drain.
  void drain(std::function<void()> done);
  /// Stops each connection. `done` is called when the last has closed.
  void stop(std::function<void()> done);
  void close_all();

  // The rest is a connection's side.

  void add(const std::shared_ptr<Connection>& connection);
  /// Whether it has one of the Limits::connections places, or can be given one now.
  bool place(const Connection& connection);
  /// Whether its present request began after the drain did.
  bool is_late(const Connection& connection) const { return draining_ && !awaited_.contains(&connection); }
  /// `status` is 0 if the reply never began.
  void note_reply_ended(const Connection& connection, int status);
  void remove(const std::shared_ptr<Connection>& connection);

  const Handler handler;
  const Guard guard;
  const std::optional<TlsContext> tls;
  const Limits limits;
  size_t uploading = 0;  // bytes of the bodies that are still arriving

 private:
  void for_each(void (Connection::*action)());
  void report_progress();

  std::unordered_set<std::shared_ptr<Connection>> open_;
  std::unordered_set<const Connection*> placed_;
  std::chrono::steady_clock::time_point next_warning_;
  std::map<int, uint64_t> errors_;  // by status
  bool draining_ = false;
  std::unordered_set<const Connection*> awaited_;  // by the drain, each until its present reply has left
  std::function<void()> on_drained_, on_stopped_;
};

}  // namespace baton::http

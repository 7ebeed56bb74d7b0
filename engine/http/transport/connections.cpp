#include "engine/http/transport/connections.h"

#include <vector>

#include "common/log.h"

namespace baton::http {

PortFigures Connections::figures() const { return {.connections = open_.size(), .errors = errors_}; }

void Connections::drain(std::function<void()> done) {
  draining_ = true;
  on_drained_ = std::move(done);
  for (const auto& connection : open_) {
    if (connection->busy()) awaited_.insert(connection.get());
  }
  if (!awaited_.empty()) log::info("waiting for {} open request(s)", awaited_.size());
  report_progress();
}

void Connections::stop(std::function<void()> done) {
  on_drained_ = nullptr;
  on_stopped_ = std::move(done);
  for_each(&Connection::stop);
  report_progress();
}

void Connections::close_all() { for_each(&Connection::close); }

void Connections::add(const std::shared_ptr<Connection>& connection) {
  open_.insert(connection);
  const auto now = std::chrono::steady_clock::now();
  if (place(*connection) || now < next_warning_) return;
  next_warning_ = now + std::chrono::minutes(1);
  log::warning("{} clients are connected, which is all that {}; further ones get 429", placed_.size(),
               limits.connections < Limits().connections ? "the limit on open files allows (ulimit -Hn)"
                                                         : "one port takes");
}

bool Connections::place(const Connection& connection) {
  if (placed_.size() < limits.connections) placed_.insert(&connection);
  return placed_.contains(&connection);
}

void Connections::note_reply_ended(const Connection& connection, int status) {
  if (status >= 400) ++errors_[status];
  awaited_.erase(&connection);
  report_progress();
}

void Connections::remove(const std::shared_ptr<Connection>& connection) {
  placed_.erase(connection.get());
  awaited_.erase(connection.get());
  open_.erase(connection);
  report_progress();
}

void Connections::for_each(void (Connection::*action)()) {
  const std::vector snapshot(open_.begin(), open_.end());
  for (const auto& connection : snapshot) (*connection.*action)();
}

void Connections::report_progress() {
  if (on_drained_ && awaited_.empty()) std::exchange(on_drained_, nullptr)();
  if (on_stopped_ && open_.empty()) on_stopped_();
}

}  // namespace baton::http

#include "engine/http/transport/server.h"

#include <pthread.h>

// clang-format off
#include <utility>  // Asio 1.74 uses std::exchange without including this
// clang-format on

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <thread>

#include "common/descriptor_limit.h"
#include "common/log.h"
#include "engine/http/transport/alarm.h"
#include "engine/http/transport/connections.h"

namespace baton::http {

namespace asio = boost::asio;
using namespace std::chrono_literals;

namespace {

/// Clients must not take the descriptors that replacing a worker, a transfer or a health check needs.
Limits fitted(Limits limits, size_t descriptors) {
  const size_t kept_back = std::min<size_t>(512, descriptors / 4);
  limits.surplus = std::min(limits.surplus, descriptors / 8);
  limits.connections = std::min(limits.connections,
                                (descriptors - kept_back - limits.surplus) / limits.descriptors_per_client);
  return limits;
}

}  // namespace

class Server::Loop {
 public:
  Loop(Listener listener, Handler handler, const Limits& limits)
      : connections_(std::move(handler), listener, limits), listener_(std::move(listener)) {}

  void start() {
    listener_.listen();
    arrivals_.assign(listener_.descriptor());
    await_clients();
    thread_ = std::thread([this] {
      pthread_setname_np(pthread_self(), "baton-http");
      io_.run();
    });
  }

  void post(std::function<void()> task) { asio::post(io_, std::move(task)); }

  asio::io_context& context() { return io_; }
  const Connections& connections() const { return connections_; }

  void drain(std::function<void()> done) {
    post([this, done = std::move(done)] { connections_.drain(done); });
  }

  void stop(std::chrono::milliseconds grace) {
    if (!thread_.joinable()) return;
    post([this, grace] {
      arrivals_.release();
      listener_.close();
      alarm_.set(grace, [this] { connections_.close_all(); });
      connections_.stop([this] { io_.stop(); });
    });
    thread_.join();
  }

 private:
  void await_clients() {
    arrivals_.async_wait(asio::posix::descriptor_base::wait_read,
                         [this](boost::system::error_code) { accept_clients(); });
  }

  void accept_clients() {
    if (connections_.stopping()) return;
    while (!connections_.full()) {
      const int descriptor = listener_.accept();
      if (descriptor >= 0) {
        Connection::open(io_, connections_, descriptor, listener_.is_ipv6());
      } else if (errno == EAGAIN) {
        warned_ = false;
        return await_clients();
      } else if (errno != EINTR && errno != ECONNABORTED) {
        const std::string reason = std::generic_category().message(errno);
        if (!std::exchange(warned_, true)) log::warning("new HTTP clients must wait: {}", reason);
        return pause_accepting(50ms);
      }
    }
    pause_accepting(5ms);  // the surplus is soon answered
  }

  // The listener stays readable while a client waits, so waiting on it would spin.
  void pause_accepting(std::chrono::milliseconds time) {
    alarm_.set(time, [this] { accept_clients(); });
  }

  Connections connections_;  // outlives io_, whose handlers keep connections alive
  Listener listener_;
  asio::io_context io_{1};
  asio::executor_work_guard<asio::io_context::executor_type> work_ = asio::make_work_guard(io_);
  asio::posix::stream_descriptor arrivals_{io_};  // borrows the listener's descriptor
  Alarm alarm_{io_};
  bool warned_ = false;
  std::thread thread_;
};

Server::Server(Listener listener, Handler handler, const Limits& limits)
    : loop_(std::make_unique<Loop>(std::move(listener), std::move(handler),
                                   fitted(limits, raise_descriptor_limit()))) {
  loop_->start();  // only now, because a handler may call post
}

Server::~Server() { stop(0ms); }

const Limits& Server::limits() const { return loop_->connections().limits; }

PortFigures Server::figures() const { return loop_->connections().figures(); }

void Server::post(std::function<void()> task) { loop_->post(std::move(task)); }

void Server::post_after(std::chrono::milliseconds delay, std::function<void()> task) {
  const auto timer = std::make_shared<asio::steady_timer>(context(), delay);
  timer->async_wait([timer, task = std::move(task)](boost::system::error_code) { task(); });
}

asio::io_context& Server::context() { return loop_->context(); }

void Server::drain(std::function<void()> done) { loop_->drain(std::move(done)); }

void Server::stop(std::chrono::milliseconds grace) { loop_->stop(grace); }

}  // namespace baton::http

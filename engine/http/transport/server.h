// An HTTP/1.1 server on one thread. It knows nothing of models.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>

#include "engine/http/transport/exchange.h"
#include "engine/http/transport/listener.h"

namespace boost::asio {
class io_context;
}

namespace baton::http {

struct Limits {
  size_t connections = 16384;  // or as many as the process has descriptors for
  size_t surplus = 256;  // connections beyond those, for one Message::surplus each; more wait in the backlog
  size_t descriptors_per_client = 1;        // with those that the handler opens for a request
  size_t body_bytes = size_t{16} << 20;     // more gets 413
  size_t upload_bytes = size_t{256} << 20;  // of all bodies that are still arriving; more gets 503
  size_t unsent_bytes = size_t{64} << 20;   // of one stream; a client further behind is dropped
  size_t min_bytes_per_second = 16384;      // each of these received gives a request a second more
  std::chrono::milliseconds idle{75'000};   // between requests
  std::chrono::milliseconds read{30'000};   // for a request to arrive, and for any pause in it; then 408
  std::chrono::milliseconds turn{2'000};    // for a surplus client's request to arrive; then 429
  std::chrono::milliseconds write{60'000};  // for a client to take any bytes of a reply
};

struct PortFigures {
  size_t connections = 0;
  std::map<int, uint64_t> errors;  // replies so far, by their status, from 400 up
};

/// A connection's requests are handled one at a time, in order. A client that closes its sending side before
/// its reply is complete has hung up.
class Server {
 public:
  /// Starts listening, and serving from a new thread. It raises the process's limit on descriptors as far as
  /// it may. Throws InputError if the port has been lost.
  Server(Listener listener, Handler handler, const Limits& limits = {});
  ~Server();

  /// Those that it was given, cut down to the descriptors that there are.
  const Limits& limits() const;
  /// Only the I/O thread may call.
  PortFigures figures() const;

  /// Runs `task` on the I/O thread, after those posted before it. It must be quick, and must not throw.
  /// Tasks posted after `stop` never run.
  void post(std::function<void()> task);
  /// The same, after a delay.
  void post_after(std::chrono::milliseconds delay, std::function<void()> task);
  /// For other I/O on the same thread. What uses it must go after `stop`, and before the server does.
  boost::asio::io_context& context();

  /// Calls `done`, on the I/O thread, once each request that has begun by now has had its whole reply, or has
  /// hung up. The server goes on accepting, and marks later requests Message::late.
  void drain(std::function<void()> done);

  /// Stops accepting, cuts short the replies that are not complete, gives the queued bytes up to `grace` to
  /// leave, closes every connection and joins the thread.
  void stop(std::chrono::milliseconds grace);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace baton::http

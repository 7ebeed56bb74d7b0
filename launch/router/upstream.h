// An HTTP/1.1 client that keeps its connections alive, and hands replies over as they arrive.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "engine/http/transport/tls.h"
#include "launch/router/address.h"
#include "launch/router/upstream_wire.h"

namespace boost::asio {
class io_context;
}

namespace baton::router {

using Seconds = std::chrono::duration<double>;

struct UpstreamFailure {
  std::string cause;
  bool delivered = false;  // the server may have seen the request
  bool timed_out = false;  // the call's own time is up
  bool our_fault = false;  // this process is out of descriptors or memory, which says nothing of the server
};

/// Gets on_head, any number of on_body, and on_end; or at any point on_failure. Never from within `send`.
class ReplySink {
 public:
  virtual ~ReplySink() = default;
  virtual void on_head(ReplyHead head) = 0;
  virtual void on_body(std::string_view bytes) = 0;
  virtual void on_end() = 0;
  virtual void on_failure(const UpstreamFailure& failure) = 0;
};

/// A request under way. Once its sink has had on_end or on_failure it may be another's, so let go of it then.
class UpstreamCall {
 public:
  virtual ~UpstreamCall() = default;
  /// While it is paused nothing is read, so the server's sending comes to a halt.
  virtual void set_paused(bool paused) = 0;
  /// Closes the connection, which the server sees as a hang-up. The sink hears no more.
  virtual void cancel() = 0;
};

/// A short reply, whole.
struct Fetched {
  int status = 0;    // 0: there was none
  std::string text;  // the start of the body, or why there was no reply
  bool our_fault = false;
};

/// Only the thread that runs `io` may use it, and it must go before `io` does.
class Upstream {
 public:
  /// `via` names this process in each request's Via header, unless it is empty. Without `tls` it shows no
  /// certificate, and trusts only fingerprints. Idle connections give way to new ones once there are `links`
  /// in all.
  Upstream(boost::asio::io_context& io, std::string via, std::optional<http::TlsContext> tls, size_t links);
  ~Upstream();

  /// The host must be numeric. `timeout` is for the whole call.
  std::shared_ptr<UpstreamCall> send(const Address& address, const UpstreamRequest& request, Seconds timeout,
                                     std::shared_ptr<ReplySink> sink);
  void fetch(const Address& address, const UpstreamRequest& request, Seconds timeout,
             std::function<void(const Fetched&)> done);

 private:
  class Link;
  struct Pool;
  std::unique_ptr<Pool> pool_;
};

/// Blocks, and uses a connection of its own.
Fetched fetch_once(const Address& address, const UpstreamRequest& request, Seconds timeout,
                   const std::stop_token& stop, const std::optional<http::TlsContext>& tls);

}  // namespace baton::router

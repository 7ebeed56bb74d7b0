// The way back to one client. Until a byte has gone there, an instance's answer leaves no trace.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/http/transport/exchange.h"
#include "launch/router/upstream.h"

namespace baton::router {

class ClientReply {
 public:
  explicit ClientReply(std::shared_ptr<http::Exchange> exchange) : exchange_(std::move(exchange)) {}

  http::Exchange& exchange() const { return *exchange_; }
  bool begun() const { return begun_; }
  /// Whether so much waits for the client that its instance should not be read from.
  bool lags() const;

  /// The head to send, unless one has gone.
  void set_head(ReplyHead head, const std::string& instance);
  void write(std::string_view bytes);
  /// `status` replaces the head's, unless that has gone.
  void end(int status, std::string_view last_bytes);
  /// With a status if it is not too late, or else with events, or else by closing the connection.
  void fail(const http::Error& error, bool within_event = false);

 private:
  void set_headers();

  const std::shared_ptr<http::Exchange> exchange_;
  ReplyHead head_;
  bool begun_ = false;
};

}  // namespace baton::router

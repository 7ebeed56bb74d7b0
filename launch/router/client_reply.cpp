#include "launch/router/client_reply.h"

#include <utility>

#include "launch/router/event_stream.h"

namespace baton::router {
namespace {

constexpr size_t kMaxUnsentBytes = size_t{64} << 10;

}  // namespace

bool ClientReply::lags() const { return exchange_->unsent_bytes() > kMaxUnsentBytes; }

void ClientReply::set_head(ReplyHead head, const std::string& instance) {
  if (begun_) return;
  head_ = std::move(head);
  head_.headers["X-Baton-Instance"] = instance;
}

void ClientReply::write(std::string_view bytes) {
  if (!std::exchange(begun_, true)) {
    set_headers();
    exchange_->begin(head_.status, head_.content_type,
                     is_event_stream(head_.content_type)
                         ? failure_events(http::Error::shutting_down(), exchange_->dialect())
                         : "");
  }
  exchange_->write(bytes);
}

void ClientReply::end(int status, std::string_view last_bytes) {
  if (std::exchange(begun_, true)) {
    exchange_->write(last_bytes);
    return exchange_->end();
  }
  set_headers();
  exchange_->reply(status, head_.content_type, last_bytes);
}

void ClientReply::fail(const http::Error& error, bool within_event) {
  if (!begun_ || !is_event_stream(head_.content_type)) return exchange_->fail(error);
  exchange_->write((within_event ? "\n\n" : "") + failure_events(error, exchange_->dialect()));
  exchange_->end();
}

void ClientReply::set_headers() {
  for (const auto& [name, value] : head_.headers) exchange_->set_header(name, value);
}

}  // namespace baton::router

// HTTP/1.1 as the router writes its requests and reads the replies. No I/O happens here.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace baton::router {

using Headers = std::map<std::string, std::string>;

struct UpstreamRequest {
  std::string method = "GET";
  std::string target;
  Headers headers;  // but for Host and Content-Length
  std::shared_ptr<const std::string> body;
};

struct ReplyHead {
  int status = 0;
  std::string content_type;
  Headers headers;  // as they were spelled, less those that concern only this connection
};

/// All that comes before the body. `via` is added to the Via header, unless it is empty.
std::string head_of(const UpstreamRequest& request, std::string_view host, const std::string& via);

/// Whether a header concerns only one connection, so that a proxy must not pass it on.
bool is_hop_by_hop(std::string_view name);

/// Parses one reply as its bytes arrive, and skips any interim ones before it.
class ReplyReader {
 public:
  /// What some bytes have added, in this order.
  struct Reading {
    std::optional<ReplyHead> head;
    std::string body;
    std::string fault;  // not empty: the rest is not HTTP
  };

  ReplyReader();
  ~ReplyReader();

  Reading read(std::string_view bytes);
  bool done() const;
  /// Whether the server ends this body by closing.
  bool ends_at_close() const;
  /// Once it is done: whether the connection can carry another request.
  bool leaves_connection_fit() const;

 private:
  struct Parser;  // Beast's, which is slow to compile

  std::unique_ptr<Parser> parser_;
  std::string unread_;
};

}  // namespace baton::router

#include "launch/router/upstream_wire.h"

// clang-format off
#include <utility>  // Asio 1.74 uses std::exchange without including this
// clang-format on

#include <fmt/core.h>

#include <algorithm>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>

namespace baton::router {
namespace {

namespace beast = boost::beast;

constexpr size_t kMaxHeadBytes = 65536;

}  // namespace

std::string head_of(const UpstreamRequest& request, std::string_view host, const std::string& via) {
  std::string head = fmt::format("{} {} HTTP/1.1\r\nHost: {}\r\n", request.method, request.target, host);
  Headers headers = request.headers;
  if (!via.empty()) headers["via"] += (headers["via"].empty() ? "1.1 " : ", 1.1 ") + via;
  const size_t length = request.body ? request.body->size() : 0;
  if (length > 0 || request.method != "GET") headers["content-length"] = std::to_string(length);
  for (const auto& [name, value] : headers) head.append(name).append(": ").append(value).append("\r\n");
  return head + "\r\n";
}

bool is_hop_by_hop(std::string_view name) {
  static constexpr const char* kNames[] = {"connection",
                                           "content-length",
                                           "expect",
                                           "host",
                                           "keep-alive",
                                           "proxy-authenticate",
                                           "proxy-authorization",
                                           "proxy-connection",
                                           "te",
                                           "trailer",
                                           "transfer-encoding",
                                           "upgrade"};
  return std::ranges::any_of(
      kNames, [&](const char* other) { return beast::iequals({name.data(), name.size()}, other); });
}

struct ReplyReader::Parser : beast::http::response_parser<beast::http::buffer_body> {
  Parser() {
    header_limit(kMaxHeadBytes);
    body_limit(std::numeric_limits<uint64_t>::max());
  }

  ReplyHead head() const {
    ReplyHead head{.status = static_cast<int>(get().result_int())};
    for (const auto& field : get()) {
      std::string name(field.name_string());
      if (field.name() == beast::http::field::content_type) {
        head.content_type = std::string(field.value());
      } else if (field.name() != beast::http::field::date && !is_hop_by_hop(name)) {
        head.headers.emplace(std::move(name), std::string(field.value()));
      }
    }
    return head;
  }
};

ReplyReader::ReplyReader() : parser_(std::make_unique<Parser>()) {}

ReplyReader::~ReplyReader() = default;

ReplyReader::Reading ReplyReader::read(std::string_view bytes) {
  unread_ += bytes;
  Reading reading{.body = std::string(unread_.size(), '\0')};
  size_t used = 0, decoded = 0;
  boost::system::error_code error;
  while (!error && used < unread_.size() && !parser_->is_done()) {
    const bool in_head = !parser_->is_header_done();
    auto& room = parser_->get().body();
    room.data = reading.body.data() + decoded;
    room.size = reading.body.size() - decoded;
    used += parser_->put(boost::asio::buffer(unread_) + used, error);
    decoded = reading.body.size() - room.size;
    if (error || !in_head) continue;
    if (parser_->get().result_int() < 200) {
      parser_ = std::make_unique<Parser>();
    } else {
      reading.head = parser_->head();
    }
  }
  unread_.erase(0, used);
  reading.body.resize(decoded);
  const bool awaits_more = error == beast::http::error::need_more && unread_.size() <= kMaxHeadBytes;
  if (error && !awaits_more) reading.fault = error.message();
  return reading;
}

bool ReplyReader::done() const { return parser_->is_done(); }

bool ReplyReader::ends_at_close() const { return parser_->is_header_done() && parser_->need_eof(); }

bool ReplyReader::leaves_connection_fit() const { return parser_->keep_alive() && unread_.empty(); }

}  // namespace baton::router

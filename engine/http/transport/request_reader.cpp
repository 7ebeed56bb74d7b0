#include "engine/http/transport/request_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cctype>

namespace baton::http {
namespace {

namespace beast = boost::beast;
using Clock = std::chrono::steady_clock;
using ErrorCode = boost::system::error_code;

constexpr size_t kMaxHeadBytes = 32768;  // also of a chunk's header, and of trailers

Error refusal(ErrorCode error, const Limits& limits) {
  if (error == beast::http::error::body_limit) {
    return {413, fmt::format("the request's body is over the limit of {} bytes", limits.body_bytes)};
  }
  if (error == beast::http::error::header_limit) {
    return {431, fmt::format("the request's headers are over the limit of {} bytes", kMaxHeadBytes)};
  }
  return {400, "malformed HTTP: " + error.message()};
}

}  // namespace

struct RequestReader::Parser : beast::http::request_parser<beast::http::string_body> {};

RequestReader::RequestReader(const Limits& limits, size_t& uploading)
    : limits_(limits), uploading_(uploading), parser_(std::make_unique<Parser>()) {
  parser_->header_limit(kMaxHeadBytes);
  parser_->body_limit(limits.body_bytes);
}

RequestReader::~RequestReader() { uploading_ -= body_bytes_; }

size_t RequestReader::consume(std::string_view input) {
  const size_t offered = input.size();
  while (!parser_->is_done() && !input.empty()) {
    const bool in_head = !parser_->is_header_done();
    ErrorCode error;
    const size_t used =
        parser_->put(boost::asio::buffer(input.data(), std::min(input.size(), kMaxHeadBytes)), error);
    input.remove_prefix(used);
    received_ += used;
    const bool starved = error == beast::http::error::need_more;
    // Beast's own limit covers only what it has not yet consumed.
    if (in_head && received_ + (starved ? input.size() : 0) > kMaxHeadBytes) {
      error = beast::http::error::header_limit;
    }
    if (error == beast::http::error::need_more) {
      if (input.size() < kMaxHeadBytes) break;
      if (used == 0) throw Error(400, "a chunk's header or trailer is too long");
    } else if (error) {
      throw refusal(error, limits_);
    } else if (in_head) {
      check_head();
    }
    count_body();
  }
  return offered - input.size();
}

bool RequestReader::done() const { return parser_->is_done(); }

bool RequestReader::has_head() const { return parser_->is_header_done(); }

Clock::duration RequestReader::patience() const {
  const std::chrono::milliseconds earned(received_ * 1000 / limits_.min_bytes_per_second);
  return std::min<Clock::duration>(limits_.read, started_ + limits_.read + earned - Clock::now());
}

Exchange::Framing RequestReader::framing() const {
  return {.http_1_0 = parser_->get().version() < 11,
          .keep_alive = parser_->keep_alive() && done(),
          .head_only = parser_->get().method() == beast::http::verb::head};
}

Message RequestReader::take_message() {
  Message message = head();
  message.body = std::move(parser_->get().body());
  return message;
}

Message RequestReader::head() const {
  const auto& request = parser_->get();
  Message message{.method = std::string(request.method_string())};
  std::string target(request.target());
  if (target.starts_with("http://")) target.erase(0, target.find('/', 7));  // as sent to a proxy
  const size_t question = target.find('?');
  message.path = target.substr(0, question);
  if (question != std::string::npos) message.query = target.substr(question + 1);
  for (const auto& field : request) {
    std::string name(field.name_string());
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    message.headers.emplace(std::move(name), std::string(field.value()));
  }
  return message;
}

void RequestReader::check_head() {
  const auto& request = parser_->get();
  // Beast would take such a body for the next request.
  if (request.count(beast::http::field::transfer_encoding) > 0 && !parser_->chunked()) {
    throw Error(400, "Transfer-Encoding must be chunked");
  }
  expects_continue_ =
      request.version() >= 11 && beast::iequals(request[beast::http::field::expect], "100-continue");
}

void RequestReader::count_body() {
  const size_t added = parser_->get().body().size() - body_bytes_;
  body_bytes_ += added;
  uploading_ += added;
  if (added > 0 && !parser_->is_done() && uploading_ > limits_.upload_bytes) {
    throw Error(503, "too many large requests are arriving at once; try again");
  }
}

}  // namespace baton::http

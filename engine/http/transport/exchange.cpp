#include "engine/http/transport/exchange.h"

#include <fmt/core.h>

#include <array>
#include <ctime>
#include <iterator>
#include <utility>

namespace baton::http {
namespace {

std::string http_date() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 40> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &parts))};
}

std::string header_value(std::string_view text) {
  std::string value;
  for (const unsigned char byte : text) {
    if (byte < 0x20 || byte >= 0x7f) {
      value += fmt::format("%{:02X}", byte);
    } else {
      value += static_cast<char>(byte);
    }
  }
  return value;
}

}  // namespace

std::string_view Message::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::string_view Message::route() const {
  return std::string_view(path).substr(0, path.size() - (path.size() > 1 && path.ends_with('/') ? 1 : 0));
}

Exchange::Exchange(Framing framing, size_t max_unsent_bytes, std::function<void()> wake)
    : framing_(framing), max_unsent_bytes_(max_unsent_bytes), wake_(std::move(wake)) {}

void Exchange::set_header(const std::string& name, std::string_view value) {
  const std::lock_guard lock(mutex_);
  headers_[name] = header_value(value);
}

void Exchange::reply(int status, std::string_view content_type, std::string_view body) {
  const std::lock_guard lock(mutex_);
  if (!writable()) return;
  if (status_ != 0) {
    // Too late for a status. A stream that stops short of its end tells the client that it failed.
    framing_.keep_alive = false;
  } else {
    write_whole(status, content_type, body);
  }
  answered_ = true;
  complete();
}

void Exchange::fail(const Error& error) {
  if (error.status() == 429 || error.status() == 503) set_header("Retry-After", "1");
  reply(error.status(), kJsonType, error_body(error, dialect()));
}

void Exchange::begin(int status, std::string_view content_type, std::string farewell) {
  const std::lock_guard lock(mutex_);
  if (!writable()) return;
  farewell_ = std::move(farewell);
  if (framing_.http_1_0) {
    framing_.keep_alive = false;  // it has no chunks, so only closing can end the body
  } else {
    headers_["Transfer-Encoding"] = "chunked";
  }
  write_head(status, content_type);
  wake();
}

void Exchange::write(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (!writable() || bytes.empty()) return;
  if (unsent_.size() > max_unsent_bytes_) {
    progress_ = Progress::kOverflowed;
    wake_();
    return;
  }
  write_piece(bytes);
  wake();
}

void Exchange::end() {
  const std::lock_guard lock(mutex_);
  if (!writable()) return;
  write_end();
  answered_ = true;
  complete();
}

void Exchange::on_hang_up(std::function<void()> action) {
  std::unique_lock lock(mutex_);
  if (answered_) return;
  if (wake_) {
    on_hang_up_ = std::move(action);
    return;
  }
  lock.unlock();
  action();
}

bool Exchange::hung_up() const {
  const std::lock_guard lock(mutex_);
  return !wake_;
}

size_t Exchange::unsent_bytes() const {
  const std::lock_guard lock(mutex_);
  return unsent_.size();
}

void Exchange::on_taken(std::function<void()> action) {
  const std::lock_guard lock(mutex_);
  on_taken_ = std::move(action);
}

Exchange::Progress Exchange::take(std::string& out) {
  std::unique_lock lock(mutex_);
  out.swap(unsent_);
  woken_ = false;
  const Progress progress = progress_;
  const std::function<void()> action = std::exchange(on_taken_, nullptr);
  lock.unlock();
  if (action) action();
  return progress;
}

Exchange::Progress Exchange::progress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

int Exchange::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void Exchange::cut_short() {
  const std::lock_guard lock(mutex_);
  if (!writable()) return;
  framing_.keep_alive = false;
  if (status_ == 0) {
    const Error error = Error::shutting_down();
    write_whole(error.status(), kJsonType, error_body(error, dialect()));
  } else if (!farewell_.empty()) {
    write_piece(farewell_);
    write_end();
  }
  complete();
}

void Exchange::disconnect() {
  std::unique_lock lock(mutex_);
  wake_ = nullptr;
  unsent_ = std::string();
  const std::function<void()> action = std::exchange(on_hang_up_, nullptr);
  const bool unfinished = !answered_;
  lock.unlock();
  if (action && unfinished) action();
}

void Exchange::write_head(int status, std::string_view content_type) {
  status_ = status;
  headers_["Date"] = http_date();
  if (!content_type.empty()) headers_["Content-Type"] = content_type;
  if (!framing_.keep_alive || framing_.http_1_0) {
    headers_["Connection"] = framing_.keep_alive ? "keep-alive" : "close";
  }
  unsent_ += fmt::format("HTTP/1.1 {} {}\r\n", status, reason_phrase(status));
  for (const auto& [name, value] : headers_) unsent_ += fmt::format("{}: {}\r\n", name, value);
  unsent_ += "\r\n";
  headers_.clear();
}

void Exchange::write_whole(int status, std::string_view content_type, std::string_view body) {
  headers_["Content-Length"] = std::to_string(body.size());
  write_head(status, content_type);
  if (!framing_.head_only) unsent_ += body;
}

void Exchange::write_piece(std::string_view bytes) {
  if (framing_.head_only) return;
  if (framing_.http_1_0) {
    unsent_ += bytes;
  } else {
    fmt::format_to(std::back_inserter(unsent_), "{:x}\r\n{}\r\n", bytes.size(), bytes);
  }
}

void Exchange::write_end() {
  if (!framing_.http_1_0 && !framing_.head_only) unsent_ += "0\r\n\r\n";
}

void Exchange::complete() {
  progress_ = framing_.keep_alive ? Progress::kComplete : Progress::kCompleteThenClose;
  wake();
}

void Exchange::wake() {
  if (!std::exchange(woken_, true)) wake_();
}

}  // namespace baton::http

// Parses one HTTP request as its bytes arrive.
#pragma once

#include <chrono>
#include <memory>
#include <string_view>
#include <utility>

#include "engine/http/transport/server.h"

namespace baton::http {

class RequestReader {
 public:
  /// `uploading` is the server's count of body bytes, which holds this request's until the reader goes.
  RequestReader(const Limits& limits, size_t& uploading);
  ~RequestReader();

  /// Returns how many bytes it has used. The others must be offered again. Throws Error.
  size_t consume(std::string_view input);
  bool done() const;

  /// True once, when the client waits for "100 Continue".
  bool take_expectation() { return std::exchange(expects_continue_, false); }
  /// How long the next bytes may take. A client cannot hold a connection by sending one now and then.
  std::chrono::steady_clock::duration patience() const;

  bool has_head() const;
  /// All three require the head. The body is as much of it as has come.
  Message head() const;
  Exchange::Framing framing() const;
  Message take_message();

 private:
  struct Parser;  // Beast's, which is slow to compile

  void check_head();
  void count_body();

  const Limits& limits_;
  size_t& uploading_;
  const std::unique_ptr<Parser> parser_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  size_t received_ = 0, body_bytes_ = 0;
  bool expects_continue_ = false;
};

}  // namespace baton::http

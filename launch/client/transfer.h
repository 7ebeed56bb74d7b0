// HTTP requests, any number at once on one thread. Of the commands' files only transfer.cpp includes libcurl.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "common/json.h"
#include "launch/client/endpoint.h"

struct curl_slist;

namespace baton::client {

/// Carries transfers, and must outlive them.
class Connections {
 public:
  Connections();

  /// Sends and receives what it can without waiting. Returns how many transfers that has ended.
  size_t work();
  /// Sleeps until there is more to do, or a signal comes, for at most so long.
  void wait(double seconds);

 private:
  friend class Transfer;
  std::unique_ptr<void, void (*)(void*)> multi_;
};

/// One request and its reply. Destroying it hangs up, which aborts the request.
class Transfer {
 public:
  enum class State { kOpen, kAnswered, kTimedOut, kTooLong, kBroken };

  /// With no body it is a GET.
  Transfer(const Endpoint& endpoint, std::string_view path, std::string body = {});
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  /// Only before begin.
  void add_header(const std::string& line);
  /// `on_change` is called after each piece of the reply, and at its end. It must not throw.
  void begin(Connections& connections, std::function<void()> on_change = {});

  State state() const { return state_; }
  /// 0 until the headers have come.
  int status() const;
  /// So far.
  const std::string& reply() const { return reply_; }

  /// Once it has ended: what went wrong, in a sentence that names the server. Empty for status 200.
  std::string failure() const;
  /// "<label> (<url>) <what>"
  std::string say(std::string_view what) const;
  /// A part of the reply. Throws std::runtime_error unless it is JSON.
  Json parse(std::string_view text) const;

 private:
  friend class Connections;
  static size_t store(char* data, size_t one, size_t size, void* context);
  void end(int code);

  std::string label_, url_, body_;
  double timeout_seconds_;
  std::array<char, 256> detail_{};  // of a failure; curl writes it
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_;
  std::unique_ptr<void, void (*)(void*)> easy_;
  void* multi_ = nullptr;
  std::function<void()> on_change_;
  State state_ = State::kOpen;
  std::string reply_, cause_;
};

/// The start of `text`, as a JSON string.
std::string quote(std::string_view text);

/// The message of an error in OpenAI's form, or else the start of the reply.
std::string error_message(std::string_view reply);

/// The payload of the next whole `data:` line of a stream from `at` on, [DONE] aside. Moves `at` past it.
std::optional<std::string_view> next_event(std::string_view stream, size_t& at);

/// At least one, each with a string as its `id`. Throws std::runtime_error, naming the server.
Json::Array list_models(Endpoint endpoint);

}  // namespace baton::client

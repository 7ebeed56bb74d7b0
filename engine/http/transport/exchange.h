// One request, and the way back to its client.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "engine/http/transport/dialect.h"
#include "engine/http/transport/error.h"

namespace baton::http {

inline constexpr std::string_view kJsonType = "application/json";
inline constexpr std::string_view kMetricsType = "text/plain; version=0.0.4; charset=utf-8";
/// By this header the front of several replicas passes Message::local_address on to them.
inline constexpr const char* kLocalAddressHeader = "x-baton-local-address";

struct Message {
  std::string method;
  std::string path;                            // without the query
  std::string query;                           // what follows '?', as it was sent
  std::map<std::string, std::string> headers;  // names in lower case
  std::string body;
  std::string local_address;  // ours, as the client reached it; numeric
  std::string api_key;        // the one of ours that it has presented, if any
  bool late = false;          // it began after Server::drain, which does not wait for it
  bool surplus = false;       // its client is past Limits::connections, so answer at once or refuse

  /// Empty if it is absent.
  std::string_view header(const std::string& name) const;
  /// The path, less one slash at its end.
  std::string_view route() const;
};

/// Answer with one `reply` or `fail`, or with `begin`, any number of `write`s and `end`. Any thread may call,
/// and no call blocks. Once the reply is complete or the client has gone, calls do nothing.
class Exchange {
 public:
  /// Adds or replaces a header of a reply that has not begun. Bytes that a header cannot hold become %XX.
  void set_header(const std::string& name, std::string_view value);

  void reply(int status, std::string_view content_type, std::string_view body);
  /// A 429 or a 503 says when to try again.
  void fail(const Error& error);
  /// That of the request's path.
  Dialect dialect() const { return framing_.dialect; }

  /// `farewell` ends the body if the server stops before `end`.
  void begin(int status, std::string_view content_type, std::string farewell = {});
  void write(std::string_view bytes);
  void end();

  /// `action` runs once if the connection ends, or the server stops, before the reply is complete: on the I/O
  /// thread, or here and now if the connection has ended already.
  void on_hang_up(std::function<void()> action);
  bool hung_up() const;

  /// For a writer that can wait: what the connection has not taken yet. It takes more only when all that it
  /// took before has left.
  size_t unsent_bytes() const;
  /// `action` runs once, on the I/O thread, when the connection next takes. It replaces an earlier one.
  void on_taken(std::function<void()> action);

  // The rest is the connection's side.

  struct Framing {
    bool http_1_0 = false;
    bool keep_alive = false;
    bool head_only = false;
    Dialect dialect = Dialect::kOpenAi;
  };
  enum class Progress {
    kOpen,
    kComplete,
    kCompleteThenClose,
    kOverflowed,  // the client reads too slowly, and must be dropped
  };

  /// `wake` is called, under a lock, when there is something new to take; never after `disconnect`.
  Exchange(Framing framing, size_t max_unsent_bytes, std::function<void()> wake);
  /// Moves the bytes to be sent into `out`, which must be empty.
  Progress take(std::string& out);
  Progress progress() const;
  /// 0 until the reply has begun.
  int status() const;
  /// Completes the reply for a server that stops: with Error::shutting_down, or with a stream's farewell.
  void cut_short();
  void disconnect();

 private:
  bool writable() const { return wake_ && progress_ == Progress::kOpen; }
  void write_head(int status, std::string_view content_type);
  void write_whole(int status, std::string_view content_type, std::string_view body);
  void write_piece(std::string_view bytes);
  void write_end();
  void complete();
  void wake();

  mutable std::mutex mutex_;
  Framing framing_;
  const size_t max_unsent_bytes_;
  std::function<void()> wake_, on_hang_up_, on_taken_;
  std::map<std::string, std::string> headers_;
  std::string unsent_, farewell_;
  Progress progress_ = Progress::kOpen;
  int status_ = 0;
  bool answered_ = false;  // in full, by the handler
  bool woken_ = false;     // since the last take
};

/// Runs on the I/O thread, so it must not block. An exception becomes the reply, through Error::from.
using Handler = std::function<void(Message, const std::shared_ptr<Exchange>&)>;

}  // namespace baton::http

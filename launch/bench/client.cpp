#include "launch/bench/client.h"

#include <algorithm>
#include <deque>

#include "common/errors.h"
#include "common/futex.h"
#include "launch/client/transfer.h"

namespace baton::bench {
namespace {

constexpr size_t kQuotedBytes = 300;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string request_body(const Call& call, const std::string& model) {
  Json body = Json::Object{{"model", model},
                           {"prompt", Json::Array(call.prompt.begin(), call.prompt.end())},
                           {"max_tokens", call.new_tokens},
                           {"temperature", 0},
                           {"ignore_eos", true},
                           {"stream", call.streamed}};
  if (call.streamed) body.set("stream_options", Json::Object{{"include_usage", true}});
  return body.dump();
}

/// One request. While it runs, its reply is only stored with the times of its pieces; it is read afterwards.
class Exchange {
 public:
  Exchange(const client::Endpoint& endpoint, std::string body)
      : transfer_(endpoint, "/v1/completions", std::move(body)) {}

  void begin(client::Connections& connections, Clock::time_point start) {
    transfer_.begin(connections,
                    [this, start] { pieces_.push_back({transfer_.reply().size(), seconds_since(start)}); });
  }

  /// Throws if it has ended badly.
  void check() const {
    if (transfer_.state() == client::Transfer::State::kOpen) return;
    if (const std::string failure = transfer_.failure(); !failure.empty()) throw std::runtime_error(failure);
  }

  CallTimes read(const Call& call) const {
    CallTimes times{.due = call.due, .ended = pieces_.back().time};
    const Json usage =
        call.streamed ? read_events(times.events) : transfer_.parse(transfer_.reply())["usage"];
    if (usage["prompt_tokens"] != Json(call.prompt.size()) || usage["completion_tokens"] != call.new_tokens) {
      fail(fmt::format("was asked for {} tokens after {}, and its usage is {}", call.new_tokens,
                       call.prompt.size(), usage.dump().substr(0, kQuotedBytes)));
    }
    if (call.streamed && times.events.size() < 2) fail("did not stream its tokens one by one");
    return times;
  }

 private:
  struct Piece {
    size_t end;
    double time;
  };

  [[noreturn]] void fail(std::string_view what) const { throw std::runtime_error(transfer_.say(what)); }

  /// Returns the usage.
  Json read_events(std::vector<double>& times) const {
    Json usage;
    for (size_t end = 0;
         const std::optional<std::string_view> data = client::next_event(transfer_.reply(), end);) {
      const Json event = transfer_.parse(*data);
      if (!event["error"].is_null()) fail("failed in mid-stream: " + client::quote(*data));
      if (!event["usage"].is_null()) usage = event["usage"];
      if (!event["choices"].is_array() || event["choices"].as_array().empty()) continue;
      // Some servers end with an event that holds no token.
      const Json& choice = event["choices"].as_array().front();
      if (choice["text"] == "" && !choice["finish_reason"].is_null() && times.size() >= 2) continue;
      times.push_back(std::ranges::lower_bound(pieces_, end, {}, &Piece::end)->time);
    }
    return usage;
  }

  client::Transfer transfer_;
  std::vector<Piece> pieces_;  // the last is the reply's end
};

}  // namespace

Client::Client(client::Endpoint endpoint)
    : endpoint_(std::move(endpoint)), model_(client::list_models(endpoint_).front()["id"].as_string()) {}

std::vector<CallTimes> Client::run(std::span<const Call> calls) const {
  client::Connections connections;
  std::deque<Exchange> exchanges;
  for (const Call& call : calls) exchanges.emplace_back(endpoint_, request_body(call, model_));

  const Clock::time_point start = Clock::now();
  for (size_t sent = 0, ended = 0;;) {
    while (sent < calls.size() && calls[sent].due <= seconds_since(start))
      exchanges[sent++].begin(connections, start);
    if (const size_t count = connections.work(); count > 0) {
      std::ranges::for_each(exchanges, &Exchange::check);
      ended += count;
    }
    if (ended == calls.size()) break;
    connections.wait(sent < calls.size() ? std::clamp(calls[sent].due - seconds_since(start), 0.0, 1.0) : 1);
  }

  std::vector<CallTimes> times;
  times.reserve(calls.size());
  for (size_t i = 0; i < calls.size(); ++i) times.push_back(exchanges[i].read(calls[i]));
  return times;
}

}  // namespace baton::bench

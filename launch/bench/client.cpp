#include "launch/bench/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <memory>

#include "common/errors.h"
#include "common/futex.h"
#include "common/json.h"

namespace baton::bench {
namespace {

constexpr size_t kMostReplyBytes = size_t{256} << 20, kQuotedBytes = 300;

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

}  // namespace

/// One request. While it runs, its reply is only stored with the times of its pieces; it is read afterwards.
class Client::Exchange {
 public:
  /// With no body it is a GET.
  Exchange(const Client& client, std::string_view path, const std::string& body)
      : label_(client.target_.label), url_(client.target_.url + std::string(path)) {
    BATON_CHECK(easy_ != nullptr);
    add_header("Content-Type: application/json");
    add_header("Expect:");
    if (!client.api_key_.empty()) add_header("Authorization: Bearer " + client.api_key_);
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_URL, url_.c_str());
    set(CURLOPT_PROXY, "");  // it would be measured too
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_TIMEOUT_MS, std::lround(1000 * client.timeout_seconds_));
    set(CURLOPT_WRITEFUNCTION, &store);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_PRIVATE, this);
    if (!body.empty()) set(CURLOPT_COPYPOSTFIELDS, body.c_str());
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    if (multi_ != nullptr) curl_multi_remove_handle(multi_, easy_.get());
  }

  Json fetch() {
    end(curl_easy_perform(easy_.get()));
    return parse(reply_);
  }

  void begin(CURLM* multi, Clock::time_point start) {
    multi_ = multi;
    start_ = start;
    curl_multi_add_handle(multi, easy_.get());
  }

  /// Ends those that are done, and returns their number.
  static size_t collect(CURLM* multi) {
    size_t count = 0;
    for (int left = 0; const CURLMsg* done = curl_multi_info_read(multi, &left); ++count) {
      Exchange* exchange = nullptr;
      curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &exchange);
      exchange->end(done->data.result);
    }
    return count;
  }

  CallTimes read(const Call& call) const {
    CallTimes times{.due = call.due, .ended = ended_};
    const Json usage = call.streamed ? read_events(times.events) : parse(reply_)["usage"];
    if (usage["prompt_tokens"] != Json(call.prompt.size()) || usage["completion_tokens"] != call.new_tokens) {
      fail(fmt::format("was asked for {} tokens after {}, and its usage is {}", call.new_tokens,
                       call.prompt.size(), usage.dump().substr(0, kQuotedBytes)));
    }
    if (call.streamed && times.events.size() < 2) fail("did not stream its tokens one by one");
    return times;
  }

  [[noreturn]] void fail(std::string_view what) const {
    throw std::runtime_error(fmt::format("{} ({}) {}", label_, url_, what));
  }

 private:
  struct Piece {
    size_t end;
    double time;
  };

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }
  void add_header(const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }

  static size_t store(char* data, size_t /*one*/, size_t size, void* context) {
    auto& self = *static_cast<Exchange*>(context);
    if (self.reply_.size() + size > kMostReplyBytes) return 0;
    self.reply_.append(data, size);
    self.pieces_.push_back({self.reply_.size(), seconds_since(self.start_)});
    return size;
  }

  static std::string quote(std::string_view text) { return Json(text.substr(0, kQuotedBytes)).dump(); }

  void end(CURLcode code) {
    ended_ = seconds_since(start_);
    if (code == CURLE_OPERATION_TIMEDOUT) fail("did not answer in time; see --timeout");
    if (code == CURLE_WRITE_ERROR) fail("sent a reply without end");
    if (code != CURLE_OK) fail(fmt::format("gave no reply: {}", curl_easy_strerror(code)));
    long status = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
    if (status != 200) fail(fmt::format("answered with status {}: {}", status, quote(reply_)));
  }

  Json parse(std::string_view text) const {
    try {
      return Json::parse(text);
    } catch (const InputError&) {
      fail("sent something other than JSON: " + quote(text));
    }
  }

  /// Returns the usage.
  Json read_events(std::vector<double>& times) const {
    Json usage;
    for (size_t begin = 0, end = 0; (end = reply_.find('\n', begin)) != std::string::npos; begin = end + 1) {
      const std::string_view line = std::string_view(reply_).substr(begin, end - begin);
      if (!line.starts_with("data:") || line.substr(0, 12).find("[DONE]") != std::string_view::npos) continue;
      const Json event = parse(line.substr(5));
      if (!event["error"].is_null()) fail("failed in mid-stream: " + quote(line));
      if (!event["usage"].is_null()) usage = event["usage"];
      if (!event["choices"].is_array() || event["choices"].as_array().empty()) continue;
      // Some servers end with an event that holds no token.
      const Json& choice = event["choices"].as_array().front();
      if (choice["text"] == "" && !choice["finish_reason"].is_null() && times.size() >= 2) continue;
      times.push_back(std::ranges::upper_bound(pieces_, end, {}, &Piece::end)->time);
    }
    return usage;
  }

  std::string label_, url_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
  CURLM* multi_ = nullptr;
  Clock::time_point start_;
  std::string reply_;
  std::vector<Piece> pieces_;
  double ended_ = 0;
};

Client::Client(Target target, std::string api_key, double timeout_seconds)
    : target_(std::move(target)), api_key_(std::move(api_key)), timeout_seconds_(timeout_seconds) {
  static const CURLcode ready = curl_global_init(CURL_GLOBAL_DEFAULT);
  BATON_CHECK(ready == CURLE_OK);
  Exchange exchange(*this, "/v1/models", "");
  const Json models = exchange.fetch()["data"];
  if (!models.is_array() || models.as_array().empty() || !models.as_array().front()["id"].is_string())
    exchange.fail("lists no model");
  model_ = models.as_array().front()["id"].as_string();
}

std::vector<CallTimes> Client::run(std::span<const Call> calls) const {
  const std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi{curl_multi_init(), curl_multi_cleanup};
  BATON_CHECK(multi != nullptr);
  std::deque<Exchange> exchanges;
  for (const Call& call : calls) exchanges.emplace_back(*this, "/v1/completions", request_body(call, model_));

  const Clock::time_point start = Clock::now();
  for (size_t sent = 0, ended = 0;;) {
    while (sent < calls.size() && calls[sent].due <= seconds_since(start))
      exchanges[sent++].begin(multi.get(), start);
    int running = 0;
    BATON_CHECK(curl_multi_perform(multi.get(), &running) == CURLM_OK);
    ended += Exchange::collect(multi.get());
    if (ended == calls.size()) break;
    const double wait =
        sent < calls.size() ? std::clamp(calls[sent].due - seconds_since(start), 0.0, 1.0) : 1;
    curl_multi_poll(multi.get(), nullptr, 0, static_cast<int>(std::ceil(1000 * wait)), nullptr);
  }

  std::vector<CallTimes> times;
  times.reserve(calls.size());
  for (size_t i = 0; i < calls.size(); ++i) times.push_back(exchanges[i].read(calls[i]));
  return times;
}

}  // namespace baton::bench

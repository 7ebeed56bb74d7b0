#include "engine/http/generation.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "engine/engine.h"

namespace baton {
namespace {

// Wording this many tokens and logprobs takes about a millisecond. More goes to the pool; less stays on the
// I/O thread, which saves a stream one wake-up for each token.
constexpr size_t kLightWork = 1024;
constexpr size_t kValuesPerToken = 4;  // of an embedding, for the same time
// A call's wait is timed in pieces, so that no timer outlives it by long.
constexpr std::chrono::duration<double> kLongestTimer{1};

size_t work_in(const std::vector<ScoredToken>& tokens) {
  return tokens.empty() ? 0 : tokens.size() * (1 + tokens.front().top.size());
}

size_t work_in(const RequestUpdate& update) {
  size_t work = work_in(update.prompt_logprobs) + update.embedding.size() / kValuesPerToken;
  for (const ChoiceUpdate& choice : update.choices) work += work_in(choice.tokens);
  return work;
}

/// The engine's thread only files updates. At most one `deliver` at a time words and sends them: for a
/// stream as they come, otherwise once, after the last.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(Call& call, std::shared_ptr<http::Exchange> exchange, Services services, Terms terms)
      : services_(services),
        exchange_(std::move(exchange)),
        format_(std::move(call.format)),
        stream_(call.stream),
        stream_type_(call.stream_type),
        request_count_(call.requests.size()),
        max_wait_(terms.max_wait),
        ticket_(std::move(terms.ticket)),
        mail_{.last = call.requests.empty()},
        unfinished_(request_count_) {}

  void start(std::vector<Request> requests) {
    if (!services_.engine.running()) throw http::Error(503, "the engine is not running");
    try {
      services_.engine.submit_together([&] {
        for (size_t i = 0; i < requests.size(); ++i) submit(i, std::move(requests[i]));
      });
    } catch (...) {
      abort();
      throw;
    }
    exchange_->on_hang_up([self = shared_from_this()] { self->abort(); });
    max_wait_ ? time_wait(*max_wait_) : begin_stream();
    release();
  }

 private:
  struct Mail {
    std::vector<std::pair<size_t, RequestUpdate>> updates;  // with the index of the request
    size_t work = 0;
    std::string error;
    bool last = false;
  };

  void submit(size_t index, Request request) {
    const auto self = shared_from_this();
    const auto handle = services_.engine.submit(
        std::move(request), [self, index](RequestUpdate update) { self->file(index, std::move(update)); },
        [self] { self->stop_waiting(); });
    if (!handle) throw http::Error(429, "the server's queue of requests is full; try again");
    handles_.push_back(*handle);
  }

  void begin_stream() {
    if (!stream_ || std::exchange(begun_, true)) return;
    exchange_->set_header("Cache-Control", "no-cache");
    exchange_->begin(200, stream_type_, format_->failure_events(http::Error::shutting_down()));
  }

  void time_wait(std::chrono::duration<double> left) {
    const auto piece = std::min(left, kLongestTimer);
    services_.server.post_after(std::chrono::ceil<std::chrono::milliseconds>(piece),
                                [weak = weak_from_this(), rest = left - piece] {
                                  if (const auto self = weak.lock()) self->go_on_waiting(rest);
                                });
  }

  void go_on_waiting(std::chrono::duration<double> left) {
    {
      const std::lock_guard lock(mutex_);
      if (!waiting_ || aborted_) return;
      if (left.count() > 0) return time_wait(left);
      expired_ = true;
    }
    abort();
    exchange_->fail(
        {429, fmt::format("the request has waited {} s for its turn (--max-waiting-time); try again",
                          max_wait_->count())});
  }

  void stop_waiting() {
    const std::lock_guard lock(mutex_);
    waiting_ = false;
  }

  void give_back_ticket() {
    const std::lock_guard lock(mutex_);
    ticket_.reset();
  }

  void abort() {
    give_back_ticket();
    {
      const std::lock_guard lock(mutex_);
      if (std::exchange(aborted_, true)) return;
    }
    for (const RequestHandle handle : handles_) services_.engine.abort(handle);
  }

  void file(size_t index, RequestUpdate update) {
    const std::lock_guard lock(mutex_);
    if (aborted_ || expired_ || !mail_.error.empty()) return;
    waiting_ = false;
    mail_.last = update.last && --unfinished_ == 0;
    mail_.error = std::move(update.error);
    mail_.work += work_in(update);
    all_work_ += work_in(update);
    mail_.updates.emplace_back(index, std::move(update));
    schedule();
  }

  void release() {
    const std::lock_guard lock(mutex_);
    busy_ = false;
    schedule();
  }

  // Requires the lock, which keeps the server from closing the connection, and going, meanwhile.
  void schedule() {
    const bool due = mail_.last || !mail_.error.empty() || (stream_ && !mail_.updates.empty());
    if (!due || busy_ || aborted_) return;
    busy_ = true;
    auto task = [self = shared_from_this()] { self->deliver(); };
    // The end of a stream of frames may word a whole reply.
    if ((mail_.last ? all_work_ : mail_.work) > kLightWork) {
      services_.pool.post(std::move(task));
    } else {
      services_.server.post(std::move(task));
    }
  }

  void deliver() {
    std::unique_lock lock(mutex_);
    if (aborted_ || expired_) return;
    waiting_ = false;
    Mail mail = std::exchange(mail_, {});
    lock.unlock();
    try {
      begin_stream();
      if (mail.last) give_back_ticket();
      if (stream_) send_events(mail);
      if (!mail.error.empty()) throw http::Error(500, mail.error);
      if (mail.last) finish(mail);
    } catch (const std::exception& failure) {
      fail(http::Error::from(failure));
    }
    release();
  }

  void send_events(Mail& mail) {
    std::string events;
    for (auto& [index, update] : mail.updates) events += format_->events(index, std::move(update));
    exchange_->write(events);
  }

  void finish(Mail& mail) {
    if (stream_) return end_stream(format_->closing_events());
    std::vector<RequestUpdate> joined(request_count_);
    for (auto& [index, update] : mail.updates) join(joined[index], std::move(update));
    exchange_->reply(200, http::kJsonType, format_->body(std::move(joined)));
  }

  void fail(const http::Error& error) {
    abort();
    if (stream_) return end_stream(format_->failure_events(error));
    exchange_->fail(error);
  }

  void end_stream(const std::string& events) {
    exchange_->write(events);
    exchange_->end();
  }

  const Services services_;
  const std::shared_ptr<http::Exchange> exchange_;
  const std::unique_ptr<ReplyFormat> format_;
  const bool stream_;
  const std::string stream_type_;
  const size_t request_count_;
  std::vector<RequestHandle> handles_;  // fixed before any other thread reads it
  const std::optional<std::chrono::duration<double>> max_wait_;
  bool begun_ = false;  // the stream; only whoever is busy uses it

  std::mutex mutex_;
  Quota::Ticket ticket_;
  Mail mail_;
  size_t unfinished_, all_work_ = 0;
  bool busy_ = true;                       // starting, or a delivery is posted or running
  bool waiting_ = true, expired_ = false;  // for its turn in the engine
  bool aborted_ = false;
};

}  // namespace

void start_generation(Call call, std::shared_ptr<http::Exchange> exchange, Services services, Terms terms) {
  std::make_shared<Generation>(call, std::move(exchange), services, std::move(terms))
      ->start(std::move(call.requests));
}

}  // namespace baton

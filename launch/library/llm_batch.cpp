#include <deque>
#include <map>
#include <utility>

#include "launch/library/llm_server.h"
#include "launch/library/threads.h"

namespace baton {
namespace {

/// What has come of one call since it was last worded.
struct Mail {
  std::vector<std::pair<size_t, RequestUpdate>> streamed;  // with the index of the request
  std::vector<RequestUpdate> joined;                       // without a stream: one for each request
  std::string error;
  bool last = false;
};

/// Where the engine's thread files updates. The caller's thread words them.
class Mailbox {
 public:
  void open(size_t call, size_t requests, bool stream) {
    const std::lock_guard lock(mutex_);
    slots_[call] = {.mail = {.joined = std::vector<RequestUpdate>(stream ? 0 : requests)},
                    .unfinished = requests,
                    .stream = stream};
  }

  /// Later updates of the call are dropped.
  void close(size_t call) {
    const std::lock_guard lock(mutex_);
    slots_.erase(call);
    std::erase(due_, call);
  }

  void file(size_t call, size_t request, RequestUpdate update) {
    const std::lock_guard lock(mutex_);
    const auto found = slots_.find(call);
    if (found == slots_.end() || found->second.mail.last) return;
    Slot& slot = found->second;
    slot.mail.last = !update.error.empty() || (update.last && --slot.unfinished == 0);
    if (!update.error.empty()) {
      slot.mail.error = std::move(update.error);
    } else if (slot.stream) {
      slot.mail.streamed.emplace_back(request, std::move(update));
    } else {
      join(slot.mail.joined[request], std::move(update));
    }
    if (!(slot.stream || slot.mail.last) || std::exchange(slot.due, true)) return;
    due_.push_back(call);
    filed_.notify_one();
  }

  /// Waits until some call has mail to be worded.
  std::vector<std::pair<size_t, Mail>> take(const WaitHook& hook) {
    std::unique_lock lock(mutex_);
    await(filed_, lock, [this] { return !due_.empty(); }, hook);
    std::vector<std::pair<size_t, Mail>> taken;
    for (const size_t call : std::exchange(due_, {})) {
      Slot& slot = slots_.at(call);
      slot.due = false;
      if (taken.emplace_back(call, std::exchange(slot.mail, {})).second.last) slots_.erase(call);
    }
    return taken;
  }

 private:
  struct Slot {
    Mail mail;
    size_t unfinished = 0;
    bool stream = false, due = false;
  };

  std::mutex mutex_;
  std::condition_variable filed_;
  std::map<size_t, Slot> slots_;
  std::vector<size_t> due_;
};

/// Each server-sent event is "data: ", a line of JSON or [DONE], and an empty line.
void add_chunks(size_t call, std::string_view events, std::vector<LLM::Reply>& replies) {
  constexpr std::string_view kStart = "data: ", kEnd = "\n\n";
  for (size_t end = 0; (end = events.find(kEnd)) != std::string_view::npos;) {
    const std::string_view data = events.substr(kStart.size(), end - kStart.size());
    if (data != "[DONE]") replies.push_back({.call = call, .json = std::string(data)});
    events.remove_prefix(end + kEnd.size());
  }
}

}  // namespace

class BATON_HIDDEN LLM::Batch::Calls {
 public:
  explicit Calls(std::shared_ptr<Server> server) : server_(std::move(server)) {}

  size_t add(std::string_view route, std::string_view body) {
    const Call& call = open_.emplace(count_, Open{server_->read(route, body)}).first->second.call;
    mailbox_->open(count_, call.requests.size(), call.stream);
    waiting_.push_back(count_);
    return count_++;
  }

  std::vector<Reply> next(const WaitHook& hook) {
    std::vector<Reply> replies;
    const WaitHook while_waiting = [&] {
      submit_waiting();  // it may be another batch's requests that fill the queue
      if (hook) hook();
    };
    while (replies.empty() && !open_.empty()) {
      submit_waiting();
      for (auto& [index, mail] : mailbox_->take(while_waiting)) word(index, mail, replies);
    }
    return replies;
  }

  void abort() {
    waiting_.clear();
    while (!open_.empty()) drop(open_.begin()->first);
  }

 private:
  struct Open {
    Call call;
    std::vector<RequestHandle> handles;  // of the requests that have been submitted
  };

  /// As many as the engine's queue takes.
  void submit_waiting() {
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const size_t index = waiting_.front();
      if (open_.contains(index) && !submit(index, open_.at(index))) return;
    }
  }

  bool submit(size_t index, Open& open) {
    return server_->use([&](const LocalEngine& local) {
      for (size_t request = open.handles.size(); request < open.call.requests.size(); ++request) {
        const auto handle = local.engine().submit(open.call.requests[request],
                                                  [mailbox = mailbox_, index, request](RequestUpdate update) {
                                                    mailbox->file(index, request, std::move(update));
                                                  });
        if (!handle) return false;
        open.handles.push_back(*handle);
      }
      return true;
    });
  }

  void word(size_t index, Mail& mail, std::vector<Reply>& replies) {
    const Call& call = open_.at(index).call;
    try {
      for (auto& [request, update] : mail.streamed)
        add_chunks(index, call.format->events(request, std::move(update)), replies);
      if (!mail.error.empty()) throw std::runtime_error(mail.error);
      if (!mail.last) return;
      if (call.stream) {
        add_chunks(index, call.format->closing_events(), replies);
      } else {
        replies.push_back({.call = index, .json = call.format->body(std::move(mail.joined))});
      }
      open_.erase(index);
    } catch (const std::exception& failure) {
      replies.push_back({.call = index, .error = failure.what()});
      drop(index);
    }
  }

  void drop(size_t index) {
    mailbox_->close(index);
    server_->abort(open_.at(index).handles);
    open_.erase(index);
  }

  const std::shared_ptr<Server> server_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::map<size_t, Open> open_;
  std::deque<size_t> waiting_;  // calls with requests that are yet to be submitted, oldest first
  size_t count_ = 0;
};

LLM::Batch::Batch(const LLM& llm) : calls_(std::make_unique<Calls>(llm.server_)) {}

LLM::Batch::~Batch() { abort(); }

size_t LLM::Batch::add(std::string_view route, std::string_view body) { return calls_->add(route, body); }

std::vector<LLM::Reply> LLM::Batch::next(const WaitHook& while_waiting) {
  return calls_->next(while_waiting);
}

void LLM::Batch::abort() { calls_->abort(); }

}  // namespace baton

#include "baton/executor.h"

#include "common/log.h"
#include "launch/library/boundary.h"
#include "launch/library/engine_order.h"
#include "launch/library/mailbox.h"
#include "launch/library/threads.h"

namespace baton::executor {
namespace {

using namespace std::chrono_literals;

/// A caller wakes the thread. These are for what comes from the engine without a step.
constexpr auto kIdlePatience = 1000ms, kStepPatience = 20ms;

Ranks meet_ranks(const ExecutorConfig& config, const StartOptions& options) {
  const bool alone = config.parallel_config &&
                     config.parallel_config->communication_mode == CommunicationMode::kOrchestrator;
  return alone ? Ranks() : at_boundary([&] { return Ranks::meet(options); });
}

Deadline deadline_of(Executor::Timeout timeout) {
  return timeout ? deadline_after(*timeout) : Deadline::max();
}

}  // namespace

/// The executor's thread, which holds a reference too.
class BATON_HIDDEN Executor::Loop {
 public:
  Loop(const std::string& model, const ExecutorConfig& config, const StartOptions& options)
      : mailbox(config),
        ranks_(meet_ranks(config, options)),
        post_processors_(config.logits_post_processor_map) {
    const auto start = [&] {
      EngineOrder order = at_boundary([&] { return make_engine_order(model, config, ranks_); });
      order.on_failure = [this](const std::string& reason) { mailbox.refuse("a worker failed: " + reason); };
      requests_.emplace(Front::kExecutor, std::move(order), config, options, feed);
    };
    ranks_.start_together(start, options.while_waiting);
    if (!ranks_.leads()) mailbox.refuse("only rank 0 can");
  }

  void run() {
    ranks_.leads() ? lead() : await_leader();
    mailbox.finish();
    requests_.reset();
    ranks_.leave();
    post_processors_.clear();
  }

  void check_caller_may_wait() const {
    if (thread.is_current()) throw std::runtime_error("a logits post-processor cannot await responses");
  }

  Mailbox mailbox;
  StepFeed feed;
  CallbackThread thread;
  std::atomic<bool> interrupted = false;

 private:
  void lead() {
    while (obey(mailbox.take_orders()))
      deliver(requests_->advance(requests_->count() == 0 ? kIdlePatience : kStepPatience));
    mailbox.put(
        {.responses = requests_->fail_all("the Executor was shut down before the request had ended")});
    ranks_.tell("end");
  }

  void deliver(ActiveRequests::Iteration iteration) {
    for (const uint64_t id : mailbox.put(std::move(iteration))) {
      if (!requests_->contains(id)) continue;
      const std::string error =
          fmt::format("the stream was not awaited, and the limit of {} bytes of waiting responses is reached",
                      Mailbox::kMaxStreamBytes);
      mailbox.put({.responses = {requests_->fail(id, error)}});
    }
  }

  /// Returns whether more orders will come.
  bool obey(Mailbox::Orders orders) {
    Mailbox::Responses responses;
    std::vector<NewRequest> accepted;
    for (NewRequest& asked : orders.requests) {
      const std::optional<std::string>& name = asked.request.logits_post_processor_name;
      if (name && !post_processors_.contains(*name)) {
        responses.push_back(
            error_response(asked.id, fmt::format("logits_post_processor_map has no entry '{}'", *name)));
        continue;
      }
      if (name) asked.post_processor = std::ref(post_processors_.at(*name));
      accepted.push_back(std::move(asked));
    }
    std::ranges::move(requests_->add(std::move(accepted)), std::back_inserter(responses));
    for (const uint64_t id : orders.cancelled) {
      if (std::optional<Response> response = requests_->stop(id)) responses.push_back(std::move(*response));
    }
    mailbox.put({.responses = std::move(responses)});
    return !orders.last;
  }

  void await_leader() {
    try {
      ranks_.hear([this] {
        if (interrupted) throw std::runtime_error("its shutdown was interrupted");
      });
    } catch (const std::runtime_error& error) {
      log::error("the Executor has ended, since {}", error.what());
    }
  }

  Ranks ranks_;
  std::map<std::string, LogitsPostProcessor> post_processors_;
  std::optional<ActiveRequests> requests_;  // the leader's
};

Executor::Executor(const std::string& model, ModelType, const ExecutorConfig& config,
                   const StartOptions& start)
    : loop_(std::make_shared<Loop>(model, config, start)) {
  loop_->thread.start([loop = loop_] { loop->run(); });
}

Executor::~Executor() { shutdown(); }

uint64_t Executor::enqueue_request(Request request) {
  std::vector<Request> one;
  one.push_back(std::move(request));
  return enqueue_requests(std::move(one)).front();
}

std::vector<uint64_t> Executor::enqueue_requests(std::vector<Request> requests) {
  std::vector<uint64_t> ids = loop_->mailbox.enqueue(std::move(requests));
  loop_->feed.wake();
  return ids;
}

bool Executor::can_enqueue_requests() const { return loop_->mailbox.accepts(); }

void Executor::cancel_request(uint64_t id) {
  loop_->mailbox.cancel(id);
  loop_->feed.wake();
}

std::vector<Response> Executor::await_responses(Timeout timeout, const WaitHook& while_waiting) {
  const std::shared_ptr<Loop> loop = loop_;
  loop->check_caller_may_wait();
  return loop->mailbox.await_any(deadline_of(timeout), while_waiting);
}

std::vector<Response> Executor::await_responses(uint64_t id, Timeout timeout, const WaitHook& while_waiting) {
  const std::shared_ptr<Loop> loop = loop_;
  loop->check_caller_may_wait();
  return loop->mailbox.await_one(id, deadline_of(timeout), while_waiting);
}

std::vector<std::vector<Response>> Executor::await_responses(const std::vector<uint64_t>& ids,
                                                             Timeout timeout, const WaitHook& while_waiting) {
  const std::shared_ptr<Loop> loop = loop_;
  loop->check_caller_may_wait();
  return loop->mailbox.await_each(ids, deadline_of(timeout), while_waiting);
}

int Executor::get_num_responses_ready(std::optional<uint64_t> id) const {
  return loop_->mailbox.count_ready(id);
}

std::vector<IterationStats> Executor::get_latest_iteration_stats() {
  return loop_->mailbox.take_iteration_stats();
}

std::vector<RequestStatsPerIteration> Executor::get_latest_request_stats() {
  return loop_->mailbox.take_request_stats();
}

void Executor::shutdown(const WaitHook& while_waiting) {
  const std::shared_ptr<Loop> loop = loop_;
  loop->mailbox.close("the Executor has been shut down");
  loop->feed.wake();
  if (loop->thread.is_current()) return;
  try {
    loop->thread.join(while_waiting);
  } catch (...) {
    loop->interrupted = true;
    throw;
  }
}

}  // namespace baton::executor

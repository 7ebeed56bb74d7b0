#include "baton/gpt_manager.h"

#include "common/log.h"
#include "launch/library/boundary.h"
#include "launch/library/engine_order.h"
#include "launch/library/manager_loop.h"
#include "launch/library/threads.h"

namespace baton {

/// The loop's thread, and how it begins and ends. That thread holds a reference too.
class BATON_HIDDEN GptManager::Loop {
 public:
  Loop(Callbacks callbacks, std::optional<uint64_t> terminate_id, const StartOptions& options)
      : terminate_id_(terminate_id),
        ranks_(at_boundary([&] { return Ranks::meet(options); })),
        callbacks_(std::in_place, std::move(callbacks), ranks_) {}

  void load(const std::string& model, TrtGptModelType type, const TrtGptModelOptionalParams& params,
            const StartOptions& options) {
    const auto start = [&] {
      const executor::ExecutorConfig config = as_executor_config(type, params);
      EngineOrder order = at_boundary([&] { return make_engine_order(model, config, ranks_); });
      if (type == TrtGptModelType::kInflightBatching) order.defaults.scheduler.batching = "inflight";
      requests_.emplace(Front::kGptManager, std::move(order), config, options, feed_);
    };
    ranks_.start_together(start, options.while_waiting);
  }

  void run() {
    const auto count_active = [this](int count) { active = count; };
    if (ranks_.leads()) {
      lead(ManagerLoop(*requests_, *callbacks_, terminate_id_, count_active));
      loss = ranks_.loss();
    } else {
      const auto leave_if_asked = [this] {
        if (at_once_) throw std::runtime_error(kShutDown);
      };
      loss = callbacks_->follow(terminate_id_, leave_if_asked, count_active);
    }
    if (at_once_) loss.reset();
    if (loss) log::error("the GptManager has ended, since {}", *loss);
    requests_.reset();
    ranks_.leave();
    callbacks_.reset();
  }

  void ask_to_end(std::chrono::milliseconds grace) {
    if (grace.count() <= 0) at_once_ = true;
    const Deadline deadline = deadline_after(grace);
    for (Deadline earlier = deadline_;
         deadline < earlier && !deadline_.compare_exchange_weak(earlier, deadline);)
      continue;
    feed_.wake();
  }

  CallbackThread thread;
  std::atomic<int> active = 0;
  std::optional<std::string> loss;  // to be read once the thread has ended

 private:
  static constexpr const char* kShutDown = "the GptManager was shut down before the request had ended";

  void lead(ManagerLoop loop) {
    while (!at_once_ && !ranks_.loss()) {
      const Deadline deadline = deadline_;
      if (!loop.terminated() && deadline == Deadline::max()) {
        loop.take_requests();
      } else if (requests_->count() == 0 || (!loop.terminated() && Clock::now() >= deadline)) {
        break;
      }
      loop.run_step();
    }
    loop.fail_all(ranks_.loss().value_or(kShutDown));
    callbacks_->end();
  }

  const std::optional<uint64_t> terminate_id_;
  Ranks ranks_;
  std::optional<Lockstep> callbacks_;
  StepFeed feed_;
  std::optional<ActiveRequests> requests_;            // the leader's
  std::atomic<Deadline> deadline_ = Deadline::max();  // for the active requests, once a shutdown is asked for
  std::atomic<bool> at_once_ = false;
};

GptManager::GptManager(const std::string& model, TrtGptModelType model_type, Callbacks callbacks,
                       const TrtGptModelOptionalParams& params, std::optional<uint64_t> terminate_req_id,
                       const StartOptions& start) {
  if (!callbacks.get_inference_requests || !callbacks.send_response)
    throw std::invalid_argument("a GptManager needs the callbacks get_inference_requests and send_response");
  loop_ = std::make_shared<Loop>(std::move(callbacks), terminate_req_id, start);
  loop_->load(model, model_type, params, start);
  loop_->thread.start([loop = loop_] { loop->run(); });
}

GptManager::~GptManager() { shutdown(); }

void GptManager::shutdown(std::chrono::milliseconds grace, const WaitHook& while_waiting) {
  const std::shared_ptr<Loop> loop = loop_;  // a callback may destroy this object meanwhile
  loop->ask_to_end(grace);
  if (loop->thread.is_current()) return;
  try {
    loop->thread.join(while_waiting);
  } catch (...) {
    loop->ask_to_end({});
    throw;
  }
}

void GptManager::wait_until_terminate(const WaitHook& while_waiting) {
  const std::shared_ptr<Loop> loop = loop_;
  if (loop->thread.is_current())
    throw std::runtime_error("a callback cannot wait for the end of its own loop");
  loop->thread.join(while_waiting);
  if (loop->loss) throw std::runtime_error(*loop->loss);
}

bool GptManager::running() const { return !loop_->thread.ended(); }

int GptManager::num_active_requests() const { return loop_->active; }

}  // namespace baton

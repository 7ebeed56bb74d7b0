#include "engine/engine.h"

#include "common/log.h"
#include "engine/loop.h"

namespace baton {

Engine::Engine(const Config& config, std::shared_ptr<const ServedModel> model,
               std::unique_ptr<Executor> executor, std::function<void(const WorkerFailure&)> on_failure,
               const std::string& who)
    : loop_(
          std::make_unique<Loop>(config, std::move(model), std::move(executor), std::move(on_failure), who)) {
  if (max_model_len() < loop_->model->max_model_len) {
    log::warning("{}the KV pool holds only {} tokens, so that is the longest sequence, not {}", who,
                 max_model_len(), loop_->model->max_model_len);
  }
  loop_->start();
}

Engine::~Engine() { loop_->stop(); }

const ServedModel& Engine::model() const { return *loop_->model; }

std::string Engine::numerics_id() const {
  return loop_->seat ? loop_->seat->version().numerics_id : loop_->numerics_id;
}

WeightSeat* Engine::weight_seat() const { return loop_->seat ? &*loop_->seat : nullptr; }

GuideMaker& Engine::guides() const { return loop_->guides; }

int Engine::max_model_len() const { return loop_->limits.max_model_len; }

int Engine::peer_port() const { return loop_->peers().port(); }

uint64_t Engine::fresh_seed() { return loop_->fresh_seed(); }

void Engine::check(const Request& request) const { check_request(request, loop_->limits); }

std::optional<RequestHandle> Engine::submit(Request request, UpdateCallback on_update) {
  return submit(std::move(request), std::move(on_update), {});
}

std::optional<RequestHandle> Engine::submit(Request request, UpdateCallback on_update,
                                            std::function<void()> on_seated) {
  const Clock::time_point arrived = Clock::now();
  const Lengths lengths = check_request(request, loop_->limits);
  normalise_request(request, loop_->limits);
  if (!loop_->peers().imports()) request.prefill.reset();
  Reply reply(request, lengths, model().tokenizer);
  return loop_->inbox.submit({.request = std::move(request),
                              .lengths = lengths,
                              .reply = std::move(reply),
                              .on_update = std::move(on_update),
                              .arrived = arrived,
                              .on_seated = std::move(on_seated)});
}

void Engine::abort(RequestHandle handle) { loop_->inbox.abort(handle); }

void Engine::resume(RequestHandle handle, std::vector<float> logits) {
  loop_->inbox.resume(handle, std::move(logits));
}

void Engine::submit_together(const std::function<void()>& submits) { loop_->inbox.gather(submits); }

void Engine::on_step(StepCallback callback) { loop_->on_step(std::move(callback)); }

bool Engine::running() const { return loop_->running(); }

bool Engine::healthy() const { return loop_->healthy(); }

std::string Engine::metrics() const { return loop_->metrics(); }

}  // namespace baton

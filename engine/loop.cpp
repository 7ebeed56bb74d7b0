#include "engine/loop.h"

#include <algorithm>

#include "common/log.h"
#include "engine/limits.h"

namespace baton {
namespace {

/// How often an idle engine asks after its workers.
constexpr std::chrono::milliseconds kIdleCheck{250};

std::chrono::duration<double> stall_timeout(const Config& config) {
  return std::chrono::duration<double>(config.parallel.stall_timeout_seconds);
}

std::mt19937_64 seed_source(std::optional<int64_t> seed) {
  std::random_device device;
  return std::mt19937_64(seed ? static_cast<uint64_t>(*seed) : uint64_t{device()} << 32 | device());
}

}  // namespace

Engine::Loop::Loop(const Config& config, std::shared_ptr<const ServedModel> served,
                   std::unique_ptr<Executor> workers, std::function<void(const WorkerFailure&)> on_failure,
                   const std::string& who)
    : model(std::move(served)),
      executor(std::move(workers)),
      numerics_id(executor->info().numerics_id),
      scheduling(scheduler_limits(config, executor->info(), model->spec.vocab_size)),
      limits(request_limits(config, *model, scheduling)),
      guides(config.output, *model, executor->info().program),
      on_failure_(std::move(on_failure)),
      who_(who),
      seeds_(seed_source(config.model.seed)),
      health_(stall_timeout(config)),
      metrics_(model->names.at(0), scheduling, limits.max_model_len),
      monitor_(config, metrics_, who, Clock::now()),
      scheduler_(scheduling),
      requests_(scheduler_, metrics_, limits.vocabulary, model->sampled_vocabulary()),
      masker_(scheduler_, mask_limits(config.output),
              {.wake = [this] { wake(); },
               .send = [this](const StepMasks& masks) { executor->submit_masks(masks); },
               .fail = [this](SequenceId id, const std::string& error) { requests_.fail(id, error); }}),
      speculator_(config.speculative, scheduler_, model->names.at(0),
                  std::bind_front(&Masker::admitted, &masker_)),
      recovery_(scheduler_, stall_timeout(config), Clock::now(), who),
      reporter_(scheduler_),
      peers_(
          open_peer_service({config, *model, limits, *executor, scheduler_, metrics_}, [this] { wake(); })) {
  executor->on_failure([this] { inbox.wake(); });
  if (config.load.dynamic)
    seat.emplace(WeightSeat::Parts{config, inbox, *executor, scheduler_, requests_, *peers_});
}

void Engine::Loop::start() {
  thread_ = std::thread([this] { run(); });
}

void Engine::Loop::stop() {
  inbox.close();
  stopping_.request_stop();
  executor->wake();
  thread_.join();
  executor->on_failure({});  // the inbox goes before the executor
}

bool Engine::Loop::running() {
  return !health_.failed() && (executor->replaceable() || !executor->failure()) && !health_.stuck();
}

bool Engine::Loop::healthy() { return running() && !health_.in_long_outage(Clock::now()); }

uint64_t Engine::Loop::fresh_seed() {
  const std::lock_guard lock(seeds_mutex_);
  return seeds_() >> 1;  // fits the API's signed seed, and is never its -1
}

std::string Engine::Loop::metrics() const {
  return metrics_.render() + monitor_.metrics() + speculator_.metrics() + recovery_.metrics() +
         guides.metrics() + masker_.metrics() + peers_->metrics() + (seat ? seat->metrics() : "");
}

void Engine::Loop::run() {
  std::optional<WorkerFailure> failure = serve();
  while (failure && executor->replaceable()) {
    failure = replace_workers(*failure);
    if (failure || stopping_.stop_requested()) break;
    failure = serve();
  }
  if (failure) {
    health_.on_failure();
    monitor_.on_workers_lost(Clock::now());
  }
  peers_->close();
  if (seat) seat->close();
  if (failure) {
    const std::string error = "a worker failed: " + failure->message;
    fail_all(error);
    if (on_failure_) on_failure_(*failure);
    while (read_inbox(kIdleCheck)) fail_all(error);
  }
  fail_all("the engine is shutting down");
}

// While one step's output is turned into text and the step after the next is planned, the workers run the
// step between.
std::optional<WorkerFailure> Engine::Loop::serve() {
  int in_flight = 0;
  for (bool idle = false; read_inbox(idle ? idle_patience() : std::chrono::milliseconds(0));) {
    // Before planning, lest new requests be suspected of what happened before they came.
    if (auto failure = in_flight == 0 && !dormant() ? executor->failure() : std::nullopt) return failure;
    poll_parts();
    while (in_flight < Executor::kMaxStepsInFlight && submit_step()) ++in_flight;
    deliver();
    monitor_.poll(Clock::now());
    idle = in_flight == 0;
    if (idle || !health_.waiting([&] { return executor->await_output(deadline()); })) continue;
    auto result = health_.waiting([&] { return executor->collect(); });
    if (auto* failure = std::get_if<WorkerFailure>(&result)) return *failure;
    if (auto& output = std::get<ModelRunnerOutput>(result); output.preview) {
      masker_.on_preview(output);
    } else {
      --in_flight;
      commit(std::move(output));
    }
  }
  return std::nullopt;
}

std::optional<WorkerFailure> Engine::Loop::replace_workers(const WorkerFailure& first) {
  health_.on_workers_lost(Clock::now());
  monitor_.on_workers_lost(Clock::now());
  masker_.reset();
  if (seat) seat->on_workers_lost(first);
  for (std::optional<WorkerFailure> failure = first; failure;) {
    const Recovery::Verdict verdict = recovery_.on_loss(*failure, Clock::now());
    if (verdict.fatal) return verdict.fatal;
    peers_->on_workers_lost(Clock::now());
    if (verdict.culprit) {
      log::warning("{}failing a request that keeps killing the workers when it runs alone", who_);
      requests_.fail(*verdict.culprit, "the request keeps killing the workers, last: " + failure->message);
    }
    deliver();
    failure = health_.waiting([&] { return executor->replace(verdict.pause, stopping_.get_token()); });
    if (stopping_.stop_requested()) return std::nullopt;
  }
  health_.on_workers_replaced();
  monitor_.on_workers_replaced();
  recovery_.on_replaced(executor->info(), Clock::now());
  peers_->on_workers_replaced(executor->info().pool);
  metrics_.record_pool(scheduler_.limits());
  return std::nullopt;
}

bool Engine::Loop::read_inbox(std::chrono::milliseconds patience) {
  Inbox::Mail mail = health_.waiting([&] { return inbox.take(patience); });
  for (Submission& submission : mail.submissions) requests_.add(std::move(submission));
  for (const RequestHandle handle : mail.aborts) requests_.abort(handle);
  for (auto& [handle, logits] : mail.edits) requests_.resume(handle, std::move(logits), Clock::now());
  for (const std::function<void()>& task : mail.tasks) task();
  return !mail.closed;
}

void Engine::Loop::poll_parts() {
  requests_.advance(peers_->poll(Clock::now()), Clock::now());
  recovery_.poll(Clock::now());
  masker_.poll(Clock::now());
  if (seat && !masker_.owes()) seat->poll(Clock::now());
}

bool Engine::Loop::submit_step() {
  if (masker_.owes() || (seat && seat->frozen()) || !speculator_.prepare()) return false;
  const std::optional<StepRequest> step = requests_.plan(Clock::now());
  if (!step) return false;
  speculator_.on_submit(*step, Clock::now());
  monitor_.on_submit(*step, Clock::now());
  executor->submit(*step);
  peers_->on_step(*step, Clock::now());
  masker_.on_submit(*step);
  masker_.poll(Clock::now());
  return true;
}

void Engine::Loop::commit(ModelRunnerOutput output) {
  const uint64_t step = output.step;
  monitor_.on_output(Clock::now());
  speculator_.on_output(output, Clock::now());
  reporter_.on_output(output);
  std::vector<Progress> progress = scheduler_.commit(std::move(output));
  recovery_.on_commit(progress);
  peers_->on_commit(step, progress, Clock::now());
  requests_.advance(std::move(progress), Clock::now());
  reporter_.on_commit();
}

void Engine::Loop::deliver() {
  for (Delivery& delivery : requests_.take_deliveries(Clock::now())) {
    if (delivery.update.last) inbox.retire(delivery.handle);
    try {
      (*delivery.on_update)(std::move(delivery.update));
    } catch (const std::exception& error) {
      log::error("aborting a request whose callback threw: {}", error.what());
      inbox.abort(delivery.handle);
    }
  }
  reporter_.deliver();
}

void Engine::Loop::fail_all(const std::string& error) {
  requests_.fail_all(error);
  deliver();
}

void Engine::Loop::wake() {
  inbox.wake();
  executor->wake();
}

Deadline Engine::Loop::deadline() const {
  return std::min({peers_->deadline(), recovery_.deadline(), masker_.deadline()});
}

std::chrono::milliseconds Engine::Loop::idle_patience() const {
  const Clock::time_point now = Clock::now();
  return std::chrono::ceil<std::chrono::milliseconds>(std::clamp(deadline(), now, now + kIdleCheck) - now);
}

}  // namespace baton

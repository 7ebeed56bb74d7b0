#include "engine/engine.h"

#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "common/log.h"
#include "engine/guidance/guide_maker.h"
#include "engine/guidance/masker.h"
#include "engine/inbox.h"
#include "engine/metrics/monitor.h"
#include "engine/recovery/recovery.h"
#include "engine/request_check.h"
#include "engine/speculation/speculator.h"
#include "engine/steering/steering_check.h"
#include "engine/transfer/peer_service.h"
#include "engine/weights/weight_seat.h"

namespace baton {
namespace {

/// How often an idle engine asks after its workers.
constexpr std::chrono::milliseconds kIdleCheck{250};
/// A replacement that is done in this time costs a client less than a move to another instance would.
constexpr std::chrono::seconds kBriefOutage{5};

Batching batching_named(const std::string& name) {
  return name == "static"     ? Batching::kStatic
         : name == "inflight" ? Batching::kInflight
                              : Batching::kInflightFused;
}

SchedulerLimits scheduler_limits(const Config& config, const WorkerInfo& workers, int vocabulary) {
  const bool guaranteed = config.scheduler.capacity_policy == "guaranteed_no_evict";
  const int64_t row_bytes = int64_t{sizeof(float)} * std::max(vocabulary, 1);
  return {.pool = {.blocks = workers.blocks, .block_size = config.cache.block_size},
          .prefix_caching = config.cache.enable_prefix_caching,
          .swap_blocks = workers.swap_blocks,
          .max_sequences = config.scheduler.max_num_seqs,
          .max_rows = config.scheduler.step_token_limit(),
          .max_prompt_rows = config.scheduler.max_num_batched_tokens.value_or(workers.prefill_chunk),
          .epoch = workers.pool.epoch,
          .capacity = guaranteed ? CapacityPolicy::kGuaranteedNoEvict : CapacityPolicy::kMaxUtilization,
          .batching = batching_named(config.scheduler.batching),
          .max_logit_rows = static_cast<int>(std::max<int64_t>(kMaxStepLogitBytes / row_bytes, 1))};
}

RequestLimits request_limits(const Config& config, const ServedModel& model,
                             const SchedulerLimits& scheduling) {
  RequestLimits limits{.max_model_len = scheduling.pool.longest_sequence(model.max_model_len),
                       .vocabulary = model.spec.vocab_size,
                       .max_logprobs = config.model.max_logprobs,
                       .embedding_size = model.pooling ? model.spec.hidden_size : 0,
                       .raw_logprobs = config.model.logprobs_mode == "raw_logprobs"};
  if (scheduling.capacity == CapacityPolicy::kGuaranteedNoEvict)
    limits.guarantee = {scheduling.pool, scheduling.seats()};
  return limits;
}

MaskLimits mask_limits(const OutputFormConfig& config) {
  const std::chrono::duration<double> timeout(config.grammar_timeout_seconds);
  return {.fatal = std::chrono::duration_cast<Clock::duration>(timeout)};
}

std::mt19937_64 seed_source(std::optional<int64_t> seed) {
  std::random_device device;
  return std::mt19937_64(seed ? static_cast<uint64_t>(*seed) : uint64_t{device()} << 32 | device());
}

}  // namespace

/// The engine's thread, and what it shares with the others.
class Engine::Loop {
 public:
  Loop(const Config& config, std::shared_ptr<const ServedModel> served, std::unique_ptr<Executor> workers,
       std::function<void(const WorkerFailure&)> on_failure, const std::string& who)
      : model(std::move(served)),
        executor(std::move(workers)),
        numerics_id(executor->info().numerics_id),
        scheduling(scheduler_limits(config, executor->info(), model->spec.vocab_size)),
        limits(request_limits(config, *model, scheduling)),
        metrics(model->names.at(0), scheduling, limits.max_model_len),
        guides(config.output, *model, executor->info().program),
        monitor(config, metrics, who, Clock::now()),
        seeds(seed_source(config.model.seed)),
        on_failure_(std::move(on_failure)),
        who_(who),
        stall_timeout_(config.parallel.stall_timeout_seconds),
        scheduler_(scheduling),
        requests_(scheduler_, metrics, limits.vocabulary, model->sampled_vocabulary()),
        masker_(scheduler_, mask_limits(config.output),
                {.wake = [this] { wake(); },
                 .send = [this](const StepMasks& masks) { executor->submit_masks(masks); },
                 .fail = [this](SequenceId id, const std::string& error) { requests_.fail(id, error); }}),
        speculator_(config.speculative, scheduler_, model->names.at(0),
                    std::bind_front(&Masker::admitted, &masker_)),
        recovery_(scheduler_, stall_timeout_, Clock::now(), who),
        peers_(
            open_peer_service({config, *model, limits, *executor, scheduler_, metrics}, [this] { wake(); })) {
    executor->on_failure([this] { inbox.wake(); });
    if (config.load.dynamic)
      seat.emplace(WeightSeat::Parts{config, inbox, *executor, scheduler_, requests_, *peers_});
  }

  void start() {
    thread_ = std::thread([this] { run(); });
  }

  void stop() {
    inbox.close();
    stopping_.request_stop();
    executor->wake();
    thread_.join();
    executor->on_failure({});  // the inbox goes before the executor
  }

  bool running() { return !failed_ && (executor->replaceable() || !executor->failure()) && !stuck(); }
  bool healthy() { return running() && Clock::now() < brief_until_.load(); }

  void on_step(StepCallback callback) {
    const auto shared = callback ? std::make_shared<StepCallback>(std::move(callback)) : nullptr;
    const std::lock_guard lock(on_step_mutex_);
    on_step_ = shared;
  }

  const PeerService& peers() const { return *peers_; }
  const Masker& masker() const { return masker_; }
  const Speculator& speculator() const { return speculator_; }
  const Recovery& recovery() const { return recovery_; }

  const std::shared_ptr<const ServedModel> model;
  const std::unique_ptr<Executor> executor;
  const std::string numerics_id;     // at the start
  const SchedulerLimits scheduling;  // likewise
  const RequestLimits limits;
  EngineMetrics metrics;
  GuideMaker guides;
  Monitor monitor;
  Inbox inbox{kMaxOpenChoices};
  std::mutex seeds_mutex;
  std::mt19937_64 seeds;
  std::optional<WeightSeat> seat;  // only with --dynamic-load-weight

 private:
  static constexpr Clock::time_point kWaiting = Clock::time_point::max();

  void wake() {
    inbox.wake();
    executor->wake();
  }

  /// A loop that looks overdue may have been suspended along with the caller. So it gets a moment to move on.
  bool stuck() {
    const Clock::time_point since = busy_since_, now = Clock::now();
    if (since == kWaiting || now - since < stall_timeout_) return false;
    if (doubted_since_.load() < since) doubted_since_ = now;
    return now - doubted_since_.load() > std::chrono::seconds(1);
  }

  void run() {
    std::optional<WorkerFailure> failure = serve();
    while (failure && executor->replaceable()) {
      failure = replace_workers(*failure);
      if (failure || stopping_.stop_requested()) break;
      failure = serve();
    }
    failed_ = failure.has_value();
    if (failure) monitor.on_workers_lost(Clock::now());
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

  /// Returns when the inbox is closed, or with a worker's failure. While one step's output is turned into
  /// text and the step after the next is planned, the workers run the step between.
  std::optional<WorkerFailure> serve() {
    int in_flight = 0;
    for (bool idle = false; read_inbox(idle ? idle_patience() : std::chrono::milliseconds(0));) {
      // Before planning, lest new requests be suspected of what happened before they came.
      if (auto failure = in_flight == 0 && !dormant() ? executor->failure() : std::nullopt) return failure;
      requests_.advance(peers_->poll(Clock::now()), Clock::now());
      recovery_.poll(Clock::now());
      masker_.poll(Clock::now());
      if (seat && !masker_.owes()) seat->poll(Clock::now());
      for (; in_flight < Executor::kMaxStepsInFlight && !masker_.owes() && !(seat && seat->frozen());
           ++in_flight) {
        if (!speculator_.prepare()) break;
        const std::optional<StepRequest> step = requests_.plan(Clock::now());
        if (!step) break;
        speculator_.on_submit(*step, Clock::now());
        monitor.on_submit(*step, Clock::now());
        executor->submit(*step);
        peers_->on_step(*step, Clock::now());
        masker_.on_submit(*step);
        masker_.poll(Clock::now());
      }
      deliver();
      monitor.poll(Clock::now());
      idle = in_flight == 0;
      if (idle || !waiting([&] { return executor->await_output(deadline()); })) continue;
      auto result = waiting([&] { return executor->collect(); });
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

  /// Returns when new workers are ready or the engine is stopping, or with the reason to give up. Requests
  /// that arrive meanwhile wait in the inbox.
  std::optional<WorkerFailure> replace_workers(const WorkerFailure& first) {
    brief_until_ = Clock::now() + kBriefOutage;
    monitor.on_workers_lost(Clock::now());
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
      failure = waiting([&] { return executor->replace(verdict.pause, stopping_.get_token()); });
      if (stopping_.stop_requested()) return std::nullopt;
    }
    brief_until_ = Deadline::max();
    monitor.on_workers_replaced();
    recovery_.on_replaced(executor->info(), Clock::now());
    peers_->on_workers_replaced(executor->info().pool);
    metrics.record_pool(scheduler_.limits());
    return std::nullopt;
  }

  void commit(ModelRunnerOutput output) {
    const uint64_t step = output.step;
    monitor.on_output(Clock::now());
    speculator_.on_output(output, Clock::now());
    const bool reported = !output.runs.empty() && step_callback();
    const StepTally tally = reported ? scheduler_.oldest_tally() : StepTally();
    std::vector<Progress> progress = scheduler_.commit(std::move(output));
    recovery_.on_commit(progress);
    peers_->on_commit(step, progress, Clock::now());
    requests_.advance(std::move(progress), Clock::now());
    if (!reported) return;
    const PoolShape& pool = scheduler_.limits().pool;
    report_ = {.prompt_requests = tally.prompt_jobs,
               .prompt_rows = tally.prompt_rows,
               .decode_requests = tally.decode_jobs,
               .decode_rows = tally.decode_rows,
               .paused_requests = scheduler_.preempted_jobs(),
               .blocks = pool.blocks,
               .held_blocks = scheduler_.stats().held_blocks,
               .block_size = pool.block_size};
  }

  std::shared_ptr<StepCallback> step_callback() {
    const std::lock_guard lock(on_step_mutex_);
    return on_step_;
  }

  void report_step() {
    const std::optional<StepReport> report = std::exchange(report_, {});
    try {
      if (const auto callback = report ? step_callback() : nullptr) (*callback)(*report);
    } catch (const std::exception& error) {
      log::error("the callback for steps threw: {}", error.what());
    }
  }

  bool dormant() const { return seat && seat->dormant() && executor->replaceable(); }

  Deadline deadline() const {
    return std::min({peers_->deadline(), recovery_.deadline(), masker_.deadline()});
  }

  std::chrono::milliseconds idle_patience() const {
    const Clock::time_point now = Clock::now();
    return std::chrono::ceil<std::chrono::milliseconds>(std::clamp(deadline(), now, now + kIdleCheck) - now);
  }

  /// Returns false once the inbox is closed.
  bool read_inbox(std::chrono::milliseconds patience) {
    Inbox::Mail mail = waiting([&] { return inbox.take(patience); });
    for (Submission& submission : mail.submissions) requests_.add(std::move(submission));
    for (const RequestHandle handle : mail.aborts) requests_.abort(handle);
    for (auto& [handle, logits] : mail.edits) requests_.resume(handle, std::move(logits), Clock::now());
    for (const std::function<void()>& task : mail.tasks) task();
    return !mail.closed;
  }

  void deliver() {
    for (Delivery& delivery : requests_.take_deliveries(Clock::now())) {
      if (delivery.update.last) inbox.retire(delivery.handle);
      try {
        (*delivery.on_update)(std::move(delivery.update));
      } catch (const std::exception& error) {
        log::error("aborting a request whose callback threw: {}", error.what());
        inbox.abort(delivery.handle);
      }
    }
    report_step();
  }

  void fail_all(const std::string& error) {
    requests_.fail_all(error);
    deliver();
  }

  /// Time spent in `wait` does not count as being stuck: the executor watches the workers' progress.
  template <class Wait>
  std::invoke_result_t<Wait> waiting(Wait wait) {
    busy_since_ = kWaiting;
    auto result = wait();
    busy_since_ = Clock::now();
    return result;
  }

  const std::function<void(const WorkerFailure&)> on_failure_;
  const std::string who_;
  const std::chrono::duration<double> stall_timeout_;
  Scheduler scheduler_;
  OpenRequests requests_;
  Masker masker_;
  Speculator speculator_;
  Recovery recovery_;
  const std::unique_ptr<PeerService> peers_;
  std::mutex on_step_mutex_;
  std::shared_ptr<StepCallback> on_step_;
  std::optional<StepReport> report_;  // of the last step, until its updates have gone out
  std::atomic<bool> failed_{false};
  std::atomic<Clock::time_point> busy_since_{kWaiting}, doubted_since_{};
  std::atomic<Deadline> brief_until_{Deadline::max()};  // while the workers are being replaced
  std::stop_source stopping_;
  std::thread thread_;
};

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

uint64_t Engine::fresh_seed() {
  const std::lock_guard lock(loop_->seeds_mutex);
  return loop_->seeds() >> 1;  // fits the API's signed seed, and is never its -1
}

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

std::string Engine::metrics() const {
  return loop_->metrics.render() + loop_->monitor.metrics() + loop_->speculator().metrics() +
         loop_->recovery().metrics() + loop_->guides.metrics() + loop_->masker().metrics() +
         loop_->peers().metrics() + (loop_->seat ? loop_->seat->metrics() : "");
}

}  // namespace baton

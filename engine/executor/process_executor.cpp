#include "engine/executor/process_executor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <random>

#include "comm/engine_worker_queue.h"
#include "comm/gpu_collectives.h"
#include "comm/shm_collectives.h"
#include "comm/step_codec.h"
#include "common/errors.h"
#include "common/log.h"
#include "engine/executor/child_process.h"
#include "engine/executor/rank_plan.h"
#include "engine/executor/stall_watch.h"
#include "engine/executor/supervisor.h"
#include "engine/executor/weight_round.h"

namespace baton {
namespace {

uint64_t new_epoch() {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>(1)(random);
}

DistantRank* as_distant(const RankSeat& seat) { return dynamic_cast<DistantRank*>(seat.process.get()); }

std::vector<std::string> names_of(const std::vector<RankSeat>& seats) {
  std::vector<std::string> names;
  names.reserve(seats.size());
  for (const RankSeat& seat : seats) names.push_back(seat.name);
  return names;
}

class ProcessExecutor final : public Executor {
 public:
  ProcessExecutor(const ParallelConfig& parallel, std::vector<RankSeat> seats, const Supervisor::Start& start,
                  size_t exchange_bytes)
      : seats_(std::move(seats)),
        ranks_(static_cast<int>(seats_.size())),
        readers_(static_cast<int>(std::ranges::count(seats_, nullptr, as_distant))),
        stall_limit_(parallel.stall_timeout_seconds),
        queue_(EngineWorkerQueue::create(std::max(readers_, 1))),
        progress_(IPCSignal::create("baton-progress", ranks_)),
        exchange_(SharedMemory::create("baton-exchange", exchange_bytes)),
        round_(names_of(seats_), stall_limit_),
        supervisor_(names_of(seats_), start, [this] { announce_fault(); }) {
    supervisor_.on_weight_report(
        [this](int rank, WeightReport report) { round_.hear(rank, std::move(report)); });
  }

  /// The dialogue of worker/process/control.h.
  void bring_up(const std::string& program, const std::stop_token& stop) {
    send_setups();
    std::vector<RunnerProfile> profiles;
    for (const WorkerReport& report : await_reports(stop))
      profiles.push_back(std::get<RunnerProfile>(report));
    info_ = agree_on(profiles, supervisor_.names());
    info_.program = program;
    const CacheOrder order{info_.blocks, new_epoch()};
    for (int rank = 0; rank < ranks_; ++rank) supervisor_.send(rank, wire::encode(order));
    std::vector<PoolDescription> pools;
    for (const WorkerReport& report : await_reports(stop)) {
      BATON_CHECK(std::get<WorkerReady>(report).blocks == info_.blocks);
      const DistantRank* distant = as_distant(seats_[pools.size()]);
      for (RankEndpoint& endpoint : pools.emplace_back(std::get<WorkerReady>(report).pool).ranks) {
        if (distant != nullptr) endpoint.host = distant->address();
      }
    }
    info_.pool = join_pools(pools);
    log::info("numerics id {}", info_.numerics_id);
  }

  const WorkerInfo& info() const override { return info_; }

  void submit(const StepRequest& step) override {
    if (supervisor_.fault()) return;
    BATON_CHECK(in_flight_.size() < kMaxStepsInFlight);
    in_flight_.push_back(step.id);
    broadcast(encode_message(step));
  }

  void submit_masks(const StepMasks& masks) override {
    if (!supervisor_.fault()) broadcast(encode_message(masks));
  }

  std::variant<ModelRunnerOutput, WorkerFailure> collect() override {
    while (!await_output(Deadline::max())) continue;
    if (!answer_) return *failure();
    auto output = decode_message<ModelRunnerOutput>(*std::exchange(answer_, {}));
    BATON_CHECK(output.step == in_flight_.front());
    if (!output.preview) in_flight_.pop_front();
    step_watch_.reset();
    return output;
  }

  bool await_output(Deadline deadline) override {
    while (!answer_ && !supervisor_.fault()) {
      BATON_CHECK(!in_flight_.empty());
      if (!step_watch_) next_look_ = Clock::now() + step_watch_.emplace(progress_, stall_limit_).interval();
      // No spinning: on a CPU the engine's core is a worker's too.
      answer_ = take_distant_answer();
      if (!answer_) answer_ = queue_.receive({}, std::min(deadline, next_look_));
      if (answer_) break;
      if (Clock::now() < next_look_) return false;
      check_progress(*step_watch_);
      next_look_ = Clock::now() + step_watch_->interval();
    }
    return true;
  }

  void wake() override { queue_.interrupt(); }

  void on_transfer_report(const std::function<void(TransferReport)>& listener) override {
    supervisor_.on_transfer_report(listener);
  }

  std::optional<WorkerFailure> failure() const override {
    const std::optional<WorkerError> fault = supervisor_.fault();
    return fault ? std::optional(WorkerFailure{fault->message, fault->from_outside}) : std::nullopt;
  }

  void on_failure(const std::function<void()>& listener) override {
    const std::lock_guard lock(listener_mutex_);
    on_failure_ = listener;
  }

  void order_weights(const WeightOrder& order, const std::function<void()>& wake) override {
    switching_ = order.kind == WeightOrder::Kind::kSwitch;
    round_.begin(wake, Clock::now());
    broadcast(kWeightOrderKind + wire::encode(order));
  }

  std::optional<WeightOutcome> poll_weights() override {
    if (supervisor_.fault()) return std::nullopt;
    if (in_flight_.empty()) queue_.flush(Clock::now());  // an order may be larger than the ring
    const std::optional<WeightVerdict> verdict = round_.poll(!in_flight_.empty(), Clock::now());
    if (!verdict) return std::nullopt;
    if (const auto* outcome = std::get_if<WeightOutcome>(&*verdict)) {
      if (switching_ && outcome->status == WeightOutcome::Status::kDone) {
        info_.numerics_id = outcome->numerics_id;
        info_.weights_digest = outcome->weights_digest;
      }
      return *outcome;
    }
    if (const auto* failure = std::get_if<WorkerFailure>(&*verdict)) {
      supervisor_.set_fault({.message = failure->message});
    } else {
      broadcast(kWeightOrderKind + wire::encode(WeightOrder{.kind = WeightOrder::Kind::kProceed}));
    }
    return std::nullopt;
  }

 private:
  void announce_fault() {
    queue_.interrupt();
    const std::lock_guard lock(listener_mutex_);
    if (on_failure_) on_failure_();
  }

  void send_setups() {
    std::array<int, kSharedRegions> regions{};
    regions[kQueueRegion] = queue_.descriptor();
    regions[kProgressRegion] = progress_.descriptor();
    regions[kExchangeRegion] = exchange_.descriptor();
    for (int rank = 0, readers = 0; rank < ranks_; ++rank) {
      if (DistantRank* distant = as_distant(seats_[rank])) {
        distant_.push_back(distant);
        distant->listen(progress_[rank],
                        [this](std::string answer) { put_distant_answer(std::move(answer)); });
      } else {
        seats_[rank].order.reader = readers++;
      }
      supervisor_.send(rank, wire::encode(seats_[rank].order), regions);
    }
  }

  void broadcast(std::string_view message) {
    for (DistantRank* rank : distant_) rank->relay(message);
    if (readers_ > 0) queue_.send(message);
  }

  void put_distant_answer(std::string answer) {
    const std::lock_guard lock(answers_mutex_);
    distant_answers_.push_back(std::move(answer));
    queue_.interrupt();
  }

  std::optional<std::string> take_distant_answer() {
    const std::lock_guard lock(answers_mutex_);
    if (distant_answers_.empty()) return {};
    std::string answer = std::move(distant_answers_.front());
    distant_answers_.pop_front();
    return answer;
  }

  std::vector<WorkerReport> await_reports(const std::stop_token& stop) {
    for (StallWatch watch(progress_, stall_limit_);; check_progress(watch)) {
      if (auto reports = supervisor_.take_reports(Clock::now() + watch.interval(), stop))
        return std::move(*reports);
      if (stop.stop_requested()) throw std::runtime_error("the start was cancelled");
      if (const std::optional<WorkerError> fault = supervisor_.fault()) {
        if (fault->bad_input) throw InputError(fault->message);
        throw WorkerLost(fault->message, fault->from_outside);
      }
    }
  }

  /// After an interval without an answer. Turns a stall into a fault that names who is holding things up.
  void check_progress(StallWatch& watch) {
    if (!watch.stalled_after_interval()) return;
    std::vector<int> awaited, stopped;
    for (int rank = 0; const Supervisor::RankState& state : supervisor_.states()) {
      if (!state.reported) awaited.push_back(rank);
      if (state.stopped) stopped.push_back(rank);
      ++rank;
    }
    if (awaited.empty()) return;  // the last report came just now
    std::vector<std::string> culprits;
    for (const int rank : stopped.empty() ? watch.furthest_behind(awaited) : stopped)
      culprits.push_back(seats_[rank].name);
    const char* cause = stopped.empty()                             ? ""
                        : as_distant(seats_[stopped[0]]) != nullptr ? ": it has fallen silent"
                                                                    : ": stopped by a signal";
    supervisor_.set_fault({.message = fmt::format("{} made no progress for {} s (--stall-timeout){}",
                                                  fmt::join(culprits, " and "), stall_limit_.count(), cause),
                           .from_outside = !stopped.empty()});
  }

  std::vector<RankSeat> seats_;
  int ranks_;
  int readers_;  // of the queue: the ranks on this host
  std::vector<DistantRank*> distant_;
  std::chrono::duration<double> stall_limit_;
  EngineWorkerQueue queue_;
  IPCSignal progress_;
  SharedMemory exchange_;
  WorkerInfo info_;
  std::deque<uint64_t> in_flight_;        // step ids, oldest first
  std::optional<std::string> answer_;     // to the oldest, until it is collected
  std::optional<StallWatch> step_watch_;  // over the wait for that answer
  Deadline next_look_;
  std::mutex answers_mutex_;
  std::deque<std::string> distant_answers_;  // when rank 0 is distant; at most two for each step in flight
  std::mutex listener_mutex_;
  std::function<void()> on_failure_;
  WeightRound round_;
  bool switching_ = false;  // that is the last order's kind
  Supervisor supervisor_;   // last, so that its thread ends before the queue that it interrupts
};

void log_plan(const RankPlan& plan, const Resources& resources) {
  int threads = 0;
  for (const int count : plan.threads) threads += count;
  log::info("starting workers: ranks {}, compute threads {}, memory for each rank {} MiB",
            plan.threads.size(), threads, plan.memory_budget >> 20);
  if (threads > resources.cores) {
    log::warning(
        "{} compute threads will take turns on {} usable core(s), which is slower than one for each core",
        threads, resources.cores);
  }
}

size_t exchange_area_bytes(const Config& config, const ModelSpec& spec) {
  return shm_collectives_bytes(
      config.parallel.tensor_parallel_size,
      config.device.device == "cuda" ? kGpuBootstrapBytes : largest_exchange_bytes(spec, config));
}

}  // namespace

int64_t shared_memory_bytes(const Config& config, const ModelSpec& spec) {
  return static_cast<int64_t>(exchange_area_bytes(config, spec) +
                              EngineWorkerQueue::shared_bytes(config.parallel.tensor_parallel_size));
}

std::unique_ptr<Executor> start_process_executor(const ExecutorSetup& setup, const std::stop_token& stop) {
  const int ranks = setup.config.parallel.tensor_parallel_size;
  check_rank_count(ranks, setup.spec);
  const bool on_gpus = setup.config.device.device == "cuda";
  const size_t exchange_bytes = exchange_area_bytes(setup.config, setup.spec);
  const Resources resources{
      .cores = setup.host.usable_cores(),
      .available_memory = setup.memory_share ? *setup.memory_share : setup.host.available_memory(),
      .shared_memory = shared_memory_bytes(setup.config, setup.spec),
      .layout = setup.host.cores(),
      .replicas = setup.replicas};
  const RankPlan plan = plan_ranks(setup.config, resources);
  if (on_gpus) {
    log::info("starting workers: ranks {}, on GPUs", ranks);
  } else {
    log_plan(plan, resources);
  }

  std::vector<RankSeat> seats;
  seats.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    seats.push_back({.name = fmt::format("rank {}", rank),
                     .order = {.config = config_for_workers(setup.config),
                               .folder = setup.folder,
                               .sampled_vocabulary = setup.sampled_vocabulary,
                               .threads = plan.threads[rank],
                               .memory_budget = plan.memory_budget,
                               .cores = plan.cores[rank]}});
  }
  const auto spawn = [program = setup.program](int rank) {
    return std::make_shared<ChildProcess>(program, rank);
  };
  auto executor =
      std::make_unique<ProcessExecutor>(setup.config.parallel, std::move(seats), spawn, exchange_bytes);
  executor->bring_up(setup.program, stop);
  return executor;
}

std::unique_ptr<Executor> start_launched_executor(const ParallelConfig& parallel, std::vector<RankSeat> seats,
                                                  const std::stop_token& stop) {
  const auto adopt = [seats](int rank) { return seats[rank].process; };
  auto executor = std::make_unique<ProcessExecutor>(parallel, std::move(seats), adopt, /*exchange_bytes=*/1);
  executor->bring_up("/proc/self/exe", stop);
  return executor;
}

std::string config_for_workers(Config config) {
  // Text is the engine's affair, and these have no bound on their size.
  config.model.chat_template.clear();
  config.model.served_model_names.clear();
  return config.to_json().dump();
}

}  // namespace baton

#include "launch/mpi/job.h"

#include <algorithm>

#include "comm/engine_worker_queue.h"
#include "comm/gpu_collectives.h"
#include "comm/spread_collectives.h"
#include "common/address.h"
#include "common/errors.h"
#include "common/log.h"
#include "common/placement.h"
#include "engine/executor/process_executor.h"
#include "engine/executor/rank_plan.h"
#include "launch/replica_plan.h"

namespace baton::mpi {
namespace {

using namespace std::chrono_literals;

constexpr auto kLookInterval = 50ms;

template <class T>
std::vector<T> values_in(const std::vector<Answer>& answers) {
  std::vector<T> values;
  values.reserve(answers.size());
  for (const Answer& answer : answers) values.push_back(wire::decode<T>(answer.value));
  return values;
}

/// The engine has inherited rank 0's binding, and would otherwise slow that rank alone.
void run_beside_all_local_ranks(Cards cards) {
  std::vector<int> cpus;
  for (const RankCard& card : cards) {
    if (card.host != 0) continue;
    for (const Core& core : card.cores) cpus.insert(cpus.end(), core.cpus.begin(), core.cpus.end());
  }
  keep_to(cpus);
}

}  // namespace

std::vector<Answer> Job::ask(std::string_view question, std::optional<Clock::duration> limit,
                             std::string_view doing) {
  if (!question.empty()) rank_zero_.send(question);
  std::vector<Answer> answers;
  // Looks are counted, not timed, so a job that is suspended loses none.
  for (Clock::duration waited{}; std::ssize(answers) < size_;) {
    if (const auto message = rank_zero_.receive(Clock::now() + kLookInterval)) {
      answers.push_back(wire::decode<Answer>(message->bytes));
      continue;
    }
    if (stop_.stop_requested()) throw std::runtime_error("the start was cancelled");
    if (rank_zero_.peer_closed()) throw std::runtime_error("rank 0 has ended before the job could start");
    if (waited += kLookInterval; limit && waited > *limit) {
      throw std::runtime_error(fmt::format("the ranks did not {} within {:.0f} s (see --stall-timeout)",
                                           doing, std::chrono::duration<double>(*limit).count()));
    }
  }
  for (int rank = 0; rank < size_; ++rank) {
    if (!answers[rank].error.empty())
      reject("rank {} on {}: {}", rank, answers[rank].host, answers[rank].error);
  }
  return answers;
}

void Job::meet(const Config& whole) {
  size_ = whole.parallel.tensor_parallel_size * replicas_;
  const auto limit = whole.parallel.peer_timeout();
  const std::vector<Answer> builds = ask({}, limit, "all start MPI");
  for (int rank = 0; rank < size_; ++rank) {
    if (builds[rank].value == builds[0].value) continue;
    reject(
        "the ranks are not the same build of baton: the program of rank {} on {} differs from that of rank 0 "
        "on {}",
        rank, builds[rank].host, builds[0].host);
  }
  cards_ = values_in<RankCard>(ask(config_for_workers(whole), limit, "describe their hosts and GPUs"));
  run_beside_all_local_ranks(cards_);
}

std::filesystem::path Job::find_model(const Config& whole) {
  meet(whole);
  check_job(whole, cards_);
  if (whole.load.dynamic && spans_hosts(cards_)) {
    reject(
        "--dynamic-load-weight hands weights to the ranks in memory, so they must all be on one host; "
        "start a server on each, and update each");
  }
  // A download has deadlines of its own.
  files_ =
      values_in<HostFiles>(ask(wire::encode(Fetch{.digest = spans_hosts(cards_)}), {}, "fetch the model"));
  check_same_files(cards_, files_);
  return files_[0].folder;
}

std::vector<Config> Job::connect(Config whole, const ServedModel& model) {
  const int ranks = whole.parallel.tensor_parallel_size;
  if (ranks > model.spec.heads) {
    reject(
        "a replica would have {} ranks, but the model has {} query heads and so takes at most {}; start "
        "fewer, or divide them with --data-parallel-size",
        ranks, model.spec.heads, model.spec.heads);
  }
  const std::string device = whole.device.device = choose_job_device(whole, cards_, model.spec);
  const size_t tensor_bytes =
      device == "cuda" ? kGpuBootstrapBytes : largest_exchange_bytes(model.spec, whole);
  const size_t packed_bytes = spans_hosts(cards_) ? tensor_bytes : 0;
  plan_ = plan_job(whole, cards_,
                   static_cast<int64_t>(spread_collectives_bytes(ranks, tensor_bytes) + packed_bytes +
                                        EngineWorkerQueue::shared_bytes(ranks)));
  log::info("the job has {} rank(s) on {} host(s): {} replica(s) of {}", size_,
            std::ranges::count_if(files_, [](const HostFiles& files) { return !files.folder.empty(); }),
            replicas_, ranks);
  for (const std::string& warning : plan_.warnings) log::warning("{}", warning);
  reach_ranks(whole, tensor_bytes);

  const DeviceConfig devices = std::exchange(whole.device, {});  // or they would be divided as one host's
  configs_ = plan_replicas(whole, replicas_, 1);
  for (Config& config : configs_) config.device = devices;
  return configs_;
}

void Job::reach_ranks(const Config& whole, size_t tensor_bytes) {
  Wiring wiring{.tensor_bytes = tensor_bytes};
  if (spans_hosts(cards_)) {
    wiring.engine = port_.emplace(resolve_address(whole.splitwise.host), whole.parallel).address();
    log::info("ranks on other hosts reach the engine at port {}", wiring.engine.port);
  }
  processes_.resize(size_);
  for (int rank = 0; rank < size_; ++rank) {
    if (const RankCard& card = cards_[rank]; card.host == 0)
      processes_[rank] = call_local_rank(card.listener, card.pid, rank_name(cards_, rank));
  }
  const auto limit = whole.parallel.peer_timeout();
  ask(wire::encode(wiring), limit, "connect");
  for (int rank = 0; rank < size_; ++rank) {
    if (!processes_[rank]) processes_[rank] = port_->await(rank, cards_[rank].pid, Clock::now() + limit);
    if (!processes_[rank]) throw std::runtime_error(rank_name(cards_, rank) + " did not call the engine");
  }
  rank_zero_.send(kGo);
}

std::unique_ptr<Executor> Job::start_replica(int replica, const ServedModel& model,
                                             const std::stop_token& stop) {
  const ParallelConfig& parallel = configs_[replica].parallel;
  const int first = replica * parallel.tensor_parallel_size;
  std::vector<RankSeat> seats;
  for (int rank = first; rank < first + parallel.tensor_parallel_size; ++rank) {
    Config config = config_for_rank(configs_[replica], cards_, plan_, rank);
    const auto* distant = dynamic_cast<const DistantRank*>(processes_[rank].get());
    if (distant != nullptr && !is_wildcard(config.splitwise.host)) config.splitwise.host = distant->address();
    const RankShare& share = plan_.ranks[rank];
    seats.push_back({.name = rank_name(cards_, rank),
                     .order = {.config = config_for_workers(config),
                               .folder = files_[cards_[rank].host].folder,
                               .sampled_vocabulary = model.sampled_vocabulary(),
                               .threads = share.threads,
                               .memory_budget = share.memory_budget,
                               .cores = share.cores,
                               .host = cards_[rank].host},
                     .process = processes_[rank]});
  }
  std::unique_ptr<Executor> executor = start_launched_executor(parallel, std::move(seats), stop);
  check_numerics(first, executor->info().numerics_id);
  return executor;
}

// One port makes one promise, whichever replica takes the request.
void Job::check_numerics(int first_rank, const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (!numerics_) numerics_.emplace(first_rank, id);
  if (numerics_->second == id) return;
  reject(
      "the replicas of {} and of {} would not compute the same bits: their GPUs or CPU kernels "
      "(BATON_CPU_PATH) differ",
      rank_name(cards_, std::min(first_rank, numerics_->first)),
      rank_name(cards_, std::max(first_rank, numerics_->first)));
}

}  // namespace baton::mpi

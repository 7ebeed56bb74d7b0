#include "tests/engine/transfer/instance.h"

#include <algorithm>

#include "common/log.h"

namespace baton::test {
namespace {

const Script& script() {
  static const Script babbling = babble(kFleetVocabulary);
  return babbling;
}

EngineMetrics& unread_metrics() {
  static EngineMetrics metrics("simulated", {.pool = {1, 1}}, 1);
  return metrics;
}

SchedulerLimits limits_of(const InstanceSetup& setup, const PoolDescription& pool) {
  SchedulerLimits limits = setup.limits;
  limits.pool = setup.workers.pool;
  limits.swap_blocks = setup.workers.swap_blocks;
  limits.epoch = pool.epoch;
  return limits;
}

TransferSettings settings_of(const InstanceSetup& setup, const PoolDescription& pool) {
  TransferSettings settings{
      .self = {.role = setup.role, .timeout_ms = kTimeout.count(), .dtype = "bfloat16", .pool = pool},
      .vocabulary = kFleetVocabulary,
      .max_model_len = setup.workers.pool.longest_sequence(1000),
      .max_logprobs = 2};
  if (setup.adjust) setup.adjust(settings);
  return settings;
}

bool starts(const std::vector<ScoredToken>& whole, const std::vector<ScoredToken>& part) {
  return std::ranges::mismatch(whole, part).in2 == part.end();
}

}  // namespace

Instance::Instance(World& world, Network& network, Fabric& fabric, const InstanceSetup& its_setup)
    : setup(its_setup),
      world_(world),
      network_(network),
      fabric_(fabric),
      ranks_(start_ranks()),
      channel_(network.open(setup.port, [this](PeerEvent event) { hear(std::move(event)); })),
      scheduler_(limits_of(setup, ranks_->description())),
      settings_(settings_of(setup, ranks_->description())),
      splitwise_({settings_, scheduler_, channel_, metrics_, unread_metrics()}) {}

Ranks* Instance::start_ranks() {
  Ranks::Listeners engine{.output = [this](ModelRunnerOutput output) { commit(std::move(output)); },
                          .report =
                              [this](const TransferReport& report) {
                                splitwise_.on_report(report, world_.now());
                                turn();
                              }};
  return &groups_.emplace_back(world_, fabric_, setup.workers, script(), setup.port + 1, std::move(engine));
}

void Instance::hear(PeerEvent event) {
  if (unread_) return unread_->push_back(std::move(event));
  splitwise_.on_event(std::move(event), world_.now());
  turn();
}

int Instance::submit(const Job& job, int choices) {
  std::vector<Choice> list(choices);
  for (int i = 0; i < choices; ++i) list[i].index = i;
  const int number = requests();
  requests_.push_back({job, scheduler_.add(job, list)});
  for (const SequenceId id : requests_.back().ids) {
    request_of_[id] = number;
    outcomes_[id] = {};
  }
  world_.after({}, [this] { turn(); });
  return number;
}

void Instance::abort(int request) {
  Request& aborted = requests_.at(request);
  aborted.aborted = true;
  for (auto id = aborted.ids.rbegin(); id != aborted.ids.rend(); ++id) {
    scheduler_.finish(*id);
    outcomes_.at(*id).ended = true;
  }
  world_.after({}, [this] { turn(); });
}

void Instance::reset() {
  scheduler_.reset(Scheduler::Workers::kSame);
  turn();
}

void Instance::hold(bool held, bool frozen) {
  splitwise_.on_hold(held, frozen, world_.now());
  turn();
}

void Instance::replace_workers(milliseconds outage) {
  if (unread_) return;
  unread_.emplace();
  ranks_->kill();
  in_flight_ = 0;
  scheduler_.reset(Scheduler::Workers::kReplaced);
  splitwise_.on_workers_lost(world_.now());
  world_.after(outage, [this] {
    if (!alive_) return;
    ++replacements;
    ranks_ = start_ranks();
    scheduler_.adopt_pool(setup.workers.pool.blocks, setup.workers.swap_blocks, ranks_->description().epoch);
    splitwise_.on_workers_replaced(ranks_->description());
    std::vector<PeerEvent> events = *std::exchange(unread_, {});
    for (PeerEvent& event : events) splitwise_.on_event(std::move(event), world_.now());
    turn();
  });
}

void Instance::kill(std::optional<milliseconds> noticed_after) {
  alive_ = false;
  ranks_->kill();
  network_.cut(channel_, noticed_after);
}

void Instance::turn() {
  if (!alive_ || unread_) return;
  advance(splitwise_.poll(world_.now()));
  for (; in_flight_ < Executor::kMaxStepsInFlight; ++in_flight_) {
    const std::optional<StepRequest> step = scheduler_.plan();
    if (!step) break;
    if (const std::string fault = scheduler_.audit(); !fault.empty()) throw std::runtime_error(fault);
    record(*step);
    ranks_->submit(*step);
    splitwise_.on_step(*step, world_.now());
  }
  const Deadline deadline = splitwise_.deadline();
  insist(deadline > world_.now(), "the engine would spin");
  if (deadline >= alarm_ || world_.bug == Bug::kNoTimers) return;
  world_.at(alarm_ = deadline, [this, deadline] {
    if (alarm_ != deadline) return;
    alarm_ = Deadline::max();
    turn();
  });
}

void Instance::record(const StepRequest& step) {
  leases.insert(leases.end(), step.transfers.granted.begin(), step.transfers.granted.end());
  for (const Run& run : step.runs) {
    rows += run.count;
    if (!request_of_.contains(run.id)) continue;
    const int shared = requests_[request_of_.at(run.id)].job.lengths().shared_positions();
    own_prompt_rows += std::clamp(shared - run.start, 0, run.count);
  }
}

void Instance::commit(ModelRunnerOutput output) {
  --in_flight_;
  const uint64_t step = output.step;
  std::vector<Progress> progress = scheduler_.commit(std::move(output));
  splitwise_.on_commit(step, progress, world_.now());
  advance(progress);
  turn();
}

void Instance::advance(const std::vector<Progress>& progress) {
  for (const Progress& made : progress) {
    if (!outcomes_.contains(made.id)) continue;
    Outcome& outcome = outcomes_.at(made.id);
    insist(!outcome.ended, "a sequence that has ended makes progress");
    insist(outcome.tokens.empty() || outcome.cached_tokens == made.cached_tokens,
           "cached_tokens has changed");
    outcome.cached_tokens = made.cached_tokens;
    outcome.prompt.insert(outcome.prompt.end(), made.prompt.begin(), made.prompt.end());
    outcome.tokens.insert(outcome.tokens.end(), made.tokens.begin(), made.tokens.end());
    outcome.ended = made.complete;
  }
}

void Instance::check_end() const {
  for (const Request& request : requests_) {
    for (int choice = 0; const SequenceId id : request.ids) {
      const Outcome &outcome = outcomes_.at(id), expected = alone(request.job, choice++, script());
      insist(starts(expected.tokens, outcome.tokens) && starts(expected.prompt, outcome.prompt),
             "a reply differs");
      if (request.aborted || !alive_) continue;
      insist(outcome.ended, "a request is stuck");
      insist(outcome.tokens == expected.tokens && outcome.prompt == expected.prompt, "a reply is cut short");
    }
  }
  if (!alive_) return;
  insist(stats().held_blocks == 0 && stats().running + stats().waiting == 0, "blocks have leaked");
  insist(splitwise_.open_transfers() == 0, "a transfer was never ended");
  ranks_->check_idle();
}

int Instance::metric(std::string_view series) const {
  const std::string text = metrics_.render(), start = "\nbaton:" + std::string(series);
  int sum = 0;
  for (size_t line = text.find(start); line != std::string::npos; line = text.find(start, line + 1)) {
    sum += std::stoi(text.substr(text.find(' ', line), 12));
  }
  return sum;
}

Fleet::Fleet(uint32_t seed) : world(seed) { log::set_up("fleet", log::Level::kError); }

void Fleet::finish() {
  world.run();
  for (const Instance& instance : instances) instance.check_end();
}

}  // namespace baton::test

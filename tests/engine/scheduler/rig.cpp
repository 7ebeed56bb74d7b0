#include "tests/engine/scheduler/rig.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace baton::test {
namespace {

void expect(bool holds, const std::string& fault) {
  if (!holds) throw std::runtime_error(fault);
}

std::unique_ptr<ScriptedExecutor> start_workers(const Script& script, PoolShape pool, int swap_blocks = 0) {
  return std::make_unique<ScriptedExecutor>(
      script, ScriptedPool{.blocks = pool.blocks, .block_size = pool.block_size, .swap_blocks = swap_blocks});
}

ModelRunnerOutput output_of(Executor& workers) {
  auto result = workers.collect();
  if (const auto* failure = std::get_if<WorkerFailure>(&result)) throw std::runtime_error(failure->message);
  return std::get<ModelRunnerOutput>(std::move(result));
}

int rows_of(const StepRequest& step) {
  int rows = 0;
  for (const Run& run : step.runs) rows += run.count + static_cast<int>(run.drafts.size());
  return rows;
}

/// Returns true at a stop token.
bool extend(Outcome& outcome, const Job& job, const std::vector<ScoredToken>& tokens) {
  for (const ScoredToken& token : tokens) {
    outcome.tokens.push_back(token);
    if (std::ranges::count(job.sampling.stop_tokens, token.token) > 0) return true;
  }
  return false;
}

}  // namespace

std::vector<Token> Outcome::ids() const {
  std::vector<Token> ids(tokens.size());
  std::ranges::transform(tokens, ids.begin(), &ScoredToken::token);
  return ids;
}

Rig::Rig(const SchedulerLimits& limits, Script script)
    : scheduler(limits),
      limits_(limits),
      script_(std::move(script)),
      workers_(start_workers(script_, limits.pool, limits.swap_blocks)) {}

std::vector<SequenceId> Rig::add(const Job& job, int choices) {
  std::vector<Choice> list(choices);
  for (int i = 0; i < choices; ++i) list[i].index = i;
  std::vector<SequenceId> ids = scheduler.add(job, list);
  for (const SequenceId id : ids) {
    jobs_[id] = job;
    outcomes[id] = {};
    firsts_[id] = ids.front();
  }
  arrivals_[ids.front()] = steps.size();
  return ids;
}

void Rig::abort(SequenceId id) {
  scheduler.finish(id);
  outcomes.at(id).ended = true;
}

void Rig::reset(Scheduler::Workers workers) {
  scheduler.reset(workers);
  if (workers == Scheduler::Workers::kSame) return;
  workers_ = start_workers(script_, limits_.pool, limits_.swap_blocks);
  in_flight_ = 0;
}

void Rig::check(const StepRequest& step) const {
  int prompt_rows = 0;
  size_t decodes = 0;
  for (const Run& run : step.runs) {
    const Lengths lengths = jobs_.at(run.id).lengths();
    if (run.count > 1 || run.start < lengths.prompt) prompt_rows += run.count;
    decodes += run.count == 1 && run.start >= lengths.prompt && run.sample ? 1 : 0;
    const int last = run.start + run.count + static_cast<int>(run.drafts.size());
    expect(last < lengths.prompt + lengths.max_output, "a run goes past max_tokens");
    expect(!outcomes.at(run.id).ended, "a sequence that has ended is run");
  }
  expect(rows_of(step) <= limits_.max_rows, "a step has too many rows");
  expect(prompt_rows <= limits_.max_prompt_rows, "a step has too many prompt rows");
  expect(scheduler.stats().running <= limits_.max_sequences, "too many sequences run");
  expect(limits_.batching == Batching::kInflightFused || decodes == 0 || decodes == step.runs.size(),
         "prompts and decodes share a step");
}

void Rig::check_batch(const StepRequest& step) {
  for (const Run& run : step.runs) {
    const SequenceId job = firsts_.at(run.id);
    starts_.try_emplace(job, steps.size());
    for (const auto& [other, its_job] : firsts_) {
      if (outcomes.at(other).ended || !starts_.contains(its_job)) continue;
      expect(arrivals_.at(job) <= starts_.at(its_job), "a job has joined a static batch that was running");
    }
  }
}

bool Rig::plan() {
  if (in_flight_ == Executor::kMaxStepsInFlight) return false;
  const int64_t preemptions = scheduler.stats().counters.preemptions;
  const std::optional<StepRequest> step = scheduler.plan();
  const std::string fault = scheduler.audit();
  expect(fault.empty(), fault);
  const SchedulerStats stats = scheduler.stats();
  expect(in_flight_ > 0 || stats.running + stats.waiting == 0 || (step && !step->runs.empty()),
         "there is work, and none is planned");
  expect(limits_.capacity == CapacityPolicy::kMaxUtilization || stats.counters.preemptions == preemptions,
         "a sequence is preempted in spite of the guarantee");
  if (!step) return false;
  check(*step);
  if (limits_.batching == Batching::kStatic) check_batch(*step);
  workers_->submit(*step);
  steps.push_back(*step);
  ++in_flight_;
  return true;
}

bool Rig::collect() {
  if (in_flight_ == 0) return false;
  --in_flight_;
  for (const Progress& progress : scheduler.commit(output_of(*workers_))) {
    Outcome& outcome = outcomes.at(progress.id);
    expect(!outcome.ended, "a sequence that has ended makes progress");
    outcome.cached_tokens = progress.cached_tokens;
    outcome.prompt.insert(outcome.prompt.end(), progress.prompt.begin(), progress.prompt.end());
    const bool stopped = extend(outcome, jobs_.at(progress.id), progress.tokens);
    if (stopped) scheduler.finish(progress.id);
    outcome.stuck = progress.stuck && !stopped;
    outcome.ended = stopped || progress.complete || progress.stuck;
  }
  return true;
}

bool Rig::turn() {
  while (plan()) {
  }
  return collect();
}

void Rig::drain() {
  for (int turns = 0; turn(); ++turns) expect(turns < 100'000, "the work never ends");
  expect(scheduler.stats().held_blocks == 0, "blocks have leaked");
  expect(workers_->sequences_held() == 0, "the workers were not told of a release");
}

std::vector<int> Rig::rows() const {
  std::vector<int> rows;
  for (const StepRequest& step : steps) {
    if (!step.runs.empty()) rows.push_back(rows_of(step));
  }
  return rows;
}

int Rig::total_rows() const {
  const std::vector<int> each = rows();
  return std::accumulate(each.begin(), each.end(), 0);
}

Outcome alone(const Job& job, int choice, const Script& script) {
  const Lengths lengths = job.lengths();
  const auto workers =
      start_workers(script, {.blocks = 1, .block_size = lengths.prompt + lengths.max_output});
  const Run prefill{.count = lengths.prompt,
                    .new_blocks = {BlockId{0}},
                    .sample = lengths.max_output > 0,
                    .score_prompt = choice == 0 && job.sampling.prompt_logprobs};
  StepRequest step{.admitted = {{{}, choice, job.prompt, lengths.prompt, job.sampling}}, .runs = {prefill}};
  Outcome outcome;
  for (int next = lengths.prompt; !outcome.ended; ++next) {
    workers->submit(step);
    const RunOutput output = output_of(*workers).runs.at(0);
    if (next == lengths.prompt) outcome.prompt = output.prompt;
    outcome.stuck = output.stuck;
    outcome.ended = extend(outcome, job, output.tokens) || output.stuck ||
                    std::ssize(outcome.tokens) == lengths.max_output;
    step = {.runs = {{.start = next, .count = 1, .sample = true}}};
  }
  return outcome;
}

}  // namespace baton::test

#include "tests/engine/recovery/troubled_engine.h"

#include "cache_manager/lengths.h"
#include "common/log.h"

namespace baton::test {
namespace {

constexpr int kVocabulary = 50, kLongest = 64, kBlockSize = 4, kFewestBlocks = kLongest / kBlockSize;

void insist(bool holds, const std::string& fault) {
  if (!holds) throw std::runtime_error(fault);
}

}  // namespace

TroubledEngine::TroubledEngine(uint32_t seed)
    : random_(seed),
      limits_{.pool = {between(kFewestBlocks, 100), kBlockSize},
              .prefix_caching = between(0, 3) > 0,
              .swap_blocks = between(0, 1) * 8,
              .max_sequences = between(1, 8),
              .max_rows = between(8, 40),
              .max_prompt_rows = between(2, 40)} {
  log::set_up("simulation", log::Level::kError);
  start_workers(limits_.pool.blocks);
}

void TroubledEngine::start_workers(int blocks) {
  in_flight_.clear();
  workers_ = std::make_unique<ScriptedExecutor>(
      babble(kVocabulary),
      ScriptedPool{.blocks = blocks, .block_size = kBlockSize, .swap_blocks = limits_.swap_blocks});
}

SequenceId TroubledEngine::add(std::optional<Death> poison) {
  Job job{
      .prompt = std::vector<Token>(between(1, 44)), .max_output = between(1, 20), .priority = between(0, 1)};
  for (Token& token : job.prompt) token = between(1, kVocabulary - 1);
  job.sampling.logprobs = 1;
  if (between(0, 3) == 0) job.sampling.prompt_logprobs = 1;
  std::vector<Choice> choices(between(0, 2) == 0 ? 3 : 1);
  for (int index = 0; Choice & choice : choices) choice.index = index++;
  const std::vector<SequenceId> ids = scheduler_.add(job, choices);
  for (int choice = 0; const SequenceId id : ids) entries_[id] = {job, ids.front(), choice++};
  // The other choices share the prompt's KV, so only the first is sure to compute a position in it.
  const int position = between(0, job.lengths().max_positions() - 1);
  Entry& carrier = entries_.at(position < job.lengths().prompt ? ids.front() : ids.back());
  carrier.poison = poison;
  carrier.poisoned_position = position;
  return ids.front();
}

void TroubledEngine::schedule(Death death, int count, const std::function<milliseconds()>& gap) {
  for (Clock::time_point time = now_; count > 0; --count) deaths_.emplace(time += gap(), death);
}

std::optional<Death> TroubledEngine::pass(Clock::duration time) {
  if (deaths_.empty() || deaths_.begin()->first > now_ + time) {
    now_ += time;
    return std::nullopt;
  }
  now_ = deaths_.begin()->first;
  return deaths_.extract(deaths_.begin()).mapped();
}

void TroubledEngine::run(bool busy) {
  for (int turns = 0; fatal.empty(); ++turns) {
    insist(turns < 100'000, "the work never ends");
    if (busy && !deaths_.empty() && scheduler_.stats().running + scheduler_.stats().waiting < 3) add();
    recovery_.poll(now_);
    while (in_flight_.size() < Executor::kMaxStepsInFlight) {
      const std::optional<StepRequest> step = scheduler_.plan();
      if (!step) break;
      workers_->submit(in_flight_.emplace_back(*step));
    }
    if (!in_flight_.empty()) {
      run_step();
      continue;
    }
    rests += scheduler_.stats().waiting > 0 ? 1 : 0;
    const Deadline next =
        std::min(recovery_.deadline(), deaths_.empty() ? Deadline::max() : deaths_.begin()->first);
    if (next == Deadline::max()) break;
    if (const std::optional<Death> death = pass(next - now_)) lose_workers(*death);
  }
  check_end();
}

std::optional<Death> TroubledEngine::poison_in(const StepRequest& step) const {
  if (crashes_on && crashes_on(step)) return Death::kCrash;
  for (const Run& run : step.runs) {
    if (!entries_.contains(run.id)) continue;
    const Entry& entry = entries_.at(run.id);
    const int offset = entry.poisoned_position - run.start;
    if (entry.poison && offset >= 0 && offset < run.count) return entry.poison;
  }
  return std::nullopt;
}

void TroubledEngine::run_step() {
  std::optional<Death> death = pass(milliseconds(between(5, 40)));
  if (!death) death = poison_in(in_flight_.front());
  if (death) return lose_workers(*death);
  in_flight_.pop_front();
  auto result = workers_->collect();
  if (const auto* failure = std::get_if<WorkerFailure>(&result)) throw std::runtime_error(failure->message);
  const std::vector<Progress> progress = scheduler_.commit(std::get<ModelRunnerOutput>(std::move(result)));
  recovery_.on_commit(progress);
  for (const Progress& made : progress) {
    if (!entries_.contains(made.id)) continue;
    Outcome& outcome = entries_.at(made.id).outcome;
    outcome.prompt.insert(outcome.prompt.end(), made.prompt.begin(), made.prompt.end());
    outcome.tokens.insert(outcome.tokens.end(), made.tokens.begin(), made.tokens.end());
  }
}

void TroubledEngine::lose_workers(Death first) {
  for (std::optional<Death> death = first; death; failed_starts += death ? 1 : 0) {
    ++losses;
    const Recovery::Verdict verdict = recovery_.on_loss({"rank 0 died", death == Death::kKill}, now_);
    if (verdict.fatal) {
      fatal = verdict.fatal->message;
      return;
    }
    if (verdict.culprit) {
      blamed.insert(*verdict.culprit);
      for (const auto& [id, entry] : entries_) {
        if (entry.first == verdict.culprit) scheduler_.finish(id);
      }
    }
    death = pass(verdict.pause + milliseconds(between(20, 200)));
  }
  start_workers(between(kFewestBlocks, limits_.pool.blocks));
  recovery_.on_replaced(workers_->info(), now_);
}

void TroubledEngine::check_end() const {
  if (!fatal.empty()) return;
  insist(scheduler_.audit().empty(), scheduler_.audit());
  insist(scheduler_.stats().held_blocks == 0 && workers_->sequences_held() == 0, "blocks have leaked");
  for (const auto& [id, entry] : entries_) {
    if (blamed.contains(entry.first)) continue;
    const Outcome expected = alone(entry.job, entry.choice, babble(kVocabulary));
    insist(entry.outcome.tokens == expected.tokens && entry.outcome.prompt == expected.prompt,
           "a reply differs");
  }
}

}  // namespace baton::test

#include "engine/scheduler/scheduler.h"

#include <algorithm>

#include "common/errors.h"
#include "engine/scheduler/admission.h"
#include "engine/scheduler/runs.h"
#include "engine/scheduler/transfers.h"

namespace baton {

std::vector<SequenceId> Scheduler::add(Job job, std::vector<Choice> choices) {
  const Lengths lengths = job.lengths();
  const PoolShape& pool = roster_.limits().pool;
  BATON_CHECK(lengths.prompt > 0 && pool.blocks_for(lengths.max_positions()) <= pool.blocks);
  BATON_CHECK(!job.destination || (job.max_output == 0 && choices.size() == 1 && !job.prefill));
  BATON_CHECK(!job.pooling ||
              (job.pooling != PoolingType::kCls && job.max_output == 1 && choices.size() == 1));
  BATON_CHECK(job.max_output > 0 || (!job.prompt_logits && job.steering == Steering::kNone));
  BATON_CHECK(!(job.prompt_logits && job.prefill) &&
              (job.steering != Steering::kEdits || choices.size() == 1));
  const int logits_owed = job.prompt_logits ? lengths.prompt : 0;
  const bool scores = job.sampling.prompt_logprobs.has_value();
  const auto family = std::make_shared<Family>(Family{std::move(job), SequenceId{next_sequence_}});
  family->width = static_cast<int>(choices.size());
  std::vector<SequenceId> ids;
  for (Choice& choice : choices) {
    Sequence sequence{.id = SequenceId{next_sequence_++},
                      .choice = choice.index,
                      .family = family,
                      .output = std::move(choice.output),
                      .parked = family->has_beams() && !ids.empty(),
                      .unscored = scores && ids.empty() ? lengths.shared_positions() : 0,
                      .logits_owed = ids.empty() ? logits_owed : 0};
    BATON_CHECK(std::ssize(sequence.output) <= lengths.max_output && !sequence.complete());
    ids.push_back(sequence.id);
    roster_.add(std::move(sequence));
  }
  return ids;
}

void Scheduler::finish(SequenceId id) {
  if (Sequence* sequence = roster_.find(id)) roster_.remove(*sequence);
}

void Scheduler::propose(SequenceId id, std::vector<Token> drafts) {
  Sequence* sequence = roster_.find(id);
  if (sequence && !sequence->moves_logits()) sequence->drafts = std::move(drafts);
}

void Scheduler::order_guesses(SequenceId id, int count) {
  if (Sequence* sequence = roster_.find(id)) sequence->guesses = count;
}

void Scheduler::hold_for_mask(SequenceId id, bool held) {
  if (Sequence* sequence = roster_.find(id)) sequence->masking = held;
}

void Scheduler::forgo_token(SequenceId id) {
  Sequence* sequence = roster_.find(id);
  BATON_CHECK(sequence && sequence->runs_in_flight == 1 && sequence->unseen == 1);
  sequence->forgoing = true;
  if (sequence->running) roster_.preempt(*sequence);
}

void Scheduler::give_logits(SequenceId id, std::vector<float> logits) {
  Sequence* sequence = roster_.find(id);
  BATON_CHECK(sequence && sequence->job().steering == Steering::kEdits && sequence->parked &&
              !logits.empty());
  sequence->given_logits = std::move(logits);
  sequence->parked = false;
}

std::optional<StepRequest> Scheduler::plan() {
  grow_running(roster_);
  seat_beams(roster_);
  admit_waiting(roster_, Batcher::intake(roster_));
  add_runs(roster_, batcher_.next_mix(roster_));
  add_sends(roster_);
  const bool all_granted = add_leases(roster_);
  // Last, since a run may rely only on the KV of earlier steps.
  for (Sequence* sequence : roster_.running()) roster_.cache().publish(sequence->table, sequence->history());

  StepRequest& step = roster_.next_step();
  const bool urgent = !step.runs.empty() || !step.transfers.empty() || !all_granted;
  if (!urgent && (step.released.empty() || !in_flight_.empty())) return std::nullopt;
  step.id = next_step_++;
  std::vector<RunInFlight>& runs = in_flight_.emplace_back();
  runs.reserve(step.runs.size());
  for (const Run& run : step.runs) {
    const Family& family = *roster_.find(run.id)->family;
    runs.push_back({.job = family.first,
                    .id = run.id,
                    .start = run.start,
                    .end = run.start + run.count,
                    .sample = run.sample,
                    .drafts = static_cast<int>(run.drafts.size()) + run.guesses,
                    .decode = run.count == 1 && run.start >= family.job.lengths().prompt &&
                              (run.sample || run.logits_rows > 0),
                    .logits_rows = run.logits_rows});
  }
  return std::exchange(step, {});
}

void Scheduler::apply_logits(Sequence& sequence, const RunInFlight& run, std::vector<float> logits,
                             Progress& progress) {
  BATON_CHECK(!logits.empty() && logits.size() % run.logits_rows == 0);
  const auto width = std::ssize(logits) / run.logits_rows;
  const bool asked = sequence.job().steering != Steering::kNone && run.end == sequence.history().size();
  if (asked || (run.sample && sequence.job().output_logits))
    progress.logits.assign(logits.end() - width, logits.end());
  if (asked) {
    sequence.verifying = false;
    sequence.parked = true;
  }
  const int prompt_rows = prompt_logit_rows(sequence, run.start, run.end);
  if (prompt_rows == 0) return;
  BATON_CHECK(prompt_rows == run.logits_rows);
  sequence.logits_owed -= prompt_rows;
  progress.prompt_logits = std::move(logits);
}

// What a run returns holds even if its sequence has since been preempted: only the KV is lost.
Progress Scheduler::apply(Sequence& sequence, const RunInFlight& run, RunOutput output) {
  const int tokens = static_cast<int>(output.tokens.size());
  BATON_CHECK(run.sample ? tokens <= 1 + run.drafts && (tokens > 0 || output.stuck) : tokens == 0);
  --sequence.runs_in_flight;
  sequence.family->progressed = true;
  sequence.unseen -= run.sample ? 1 : 0;
  for (const ScoredToken& token : output.tokens) sequence.output.push_back(token.token);
  if (tokens > 0) sequence.drafts.clear();
  if (tokens > 0) sequence.given_logits = std::vector<float>();
  if (run.drafts > 0) {
    sequence.verifying = false;
    if (sequence.running) sequence.table.written += std::max(tokens - 1, 0);  // the accepted drafts
  }

  if (!output.prompt.empty()) {
    const int repeated = sequence.scored_rows() - run.start;
    BATON_CHECK(repeated >= 0);
    output.prompt.erase(output.prompt.begin(),
                        output.prompt.begin() + std::min<int64_t>(repeated, std::ssize(output.prompt)));
    sequence.unscored -= static_cast<int>(output.prompt.size());
  }
  Progress progress{.id = sequence.id,
                    .tokens = std::move(output.tokens),
                    .prompt = std::move(output.prompt),
                    .cached_tokens = sequence.family->cached_tokens.value_or(0),
                    .computed = run.end,
                    .complete = sequence.complete() || !output.hidden.empty(),
                    .stuck = !std::exchange(sequence.forgoing, false) && output.stuck,
                    .pooled = std::move(output.hidden)};
  if (run.logits_rows > 0 && !output.stuck) apply_logits(sequence, run, std::move(output.logits), progress);
  return progress;
}

std::vector<Progress> Scheduler::commit(ModelRunnerOutput output) {
  const uint64_t oldest = next_step_ - in_flight_.size();
  if (output.step < oldest) return {};
  BATON_CHECK(!in_flight_.empty() && output.step == oldest &&
              output.runs.size() == in_flight_.front().size());
  std::vector<Progress> progress;
  progress.reserve(output.runs.size());
  for (size_t i = 0; i < output.runs.size(); ++i) {
    const RunInFlight& run = in_flight_.front()[i];
    BATON_CHECK(output.runs[i].id == run.id);
    Sequence* sequence = roster_.find(run.id);
    if (!sequence) continue;
    const Progress& made = progress.emplace_back(apply(*sequence, run, std::move(output.runs[i])));
    if (made.complete || made.stuck) roster_.remove(*sequence);
  }
  in_flight_.pop_front();
  return progress;
}

Progress Scheduler::complete_import(SequenceId id, std::vector<ScoredToken> scores, int cached_tokens) {
  Sequence* sequence = roster_.find(id);
  BATON_CHECK(sequence && sequence->lease && std::ssize(scores) == sequence->unscored);
  roster_.stop_importing(*sequence);
  sequence->table.written = sequence->lengths().shared_positions();
  sequence->unscored = 0;
  Family& family = *sequence->family;
  if (!std::exchange(family.progressed, true)) {
    family.cached_tokens = std::max(*family.cached_tokens, cached_tokens);
  }
  Progress progress{.id = id,
                    .prompt = std::move(scores),
                    .cached_tokens = *family.cached_tokens,
                    .complete = sequence->complete()};
  if (progress.complete) roster_.remove(*sequence);
  return progress;
}

void Scheduler::fall_back(SequenceId id) {
  Sequence* sequence = roster_.find(id);
  BATON_CHECK(sequence && sequence->lease);
  roster_.stop_importing(*sequence);
  sequence->family->job.prefill.reset();
}

int Scheduler::complete_export(SequenceId id) {
  Sequence* sequence = roster_.find(id);
  BATON_CHECK(sequence && sequence->next_to_send && sequence->rows() == 0);
  const int cached_tokens = *sequence->family->cached_tokens;
  sequence->next_to_send.reset();
  roster_.remove(*sequence);
  return cached_tokens;
}

void Scheduler::reset(Workers workers) {
  in_flight_.clear();
  roster_.reset();
  if (workers == Workers::kReplaced) roster_.next_step() = {};
}

bool Scheduler::drained() const {
  const auto held = [this](const auto& entry) { return roster_.held(*entry.second); };
  return in_flight_.empty() && roster_.running().empty() && std::ranges::all_of(roster_.waiting(), held);
}

std::vector<Reach> Scheduler::in_flight() const {
  std::vector<Reach> runs;
  for (const std::vector<RunInFlight>& step : in_flight_) {
    for (const RunInFlight& run : step) runs.push_back({run.job, run.id, run.end});
  }
  return runs;
}

// A job's runs of one kind lie side by side.
StepTally Scheduler::oldest_tally() const {
  StepTally tally;
  std::optional<SequenceId> last_prompt, last_decode;
  for (const RunInFlight& run : in_flight_.front()) {
    const bool new_job = std::exchange(run.decode ? last_decode : last_prompt, run.job) != run.job;
    (run.decode ? tally.decode_jobs : tally.prompt_jobs) += new_job ? 1 : 0;
    (run.decode ? tally.decode_rows : tally.prompt_rows) += run.end - run.start + run.drafts;
  }
  return tally;
}

int Scheduler::preempted_jobs() const {
  int jobs = 0;
  const Family* last = nullptr;
  for (const auto& [urgency, sequence] : roster_.waiting()) {
    if (sequence->preempted && std::exchange(last, sequence->family.get()) != sequence->family.get()) ++jobs;
  }
  return jobs;
}

SchedulerStats Scheduler::stats() const {
  return {.running = static_cast<int>(roster_.running().size()),
          .waiting = static_cast<int>(roster_.waiting().size()),
          .held_blocks = roster_.cache().held(),
          .counters = roster_.counters()};
}

}  // namespace baton

#include "engine/scheduler/runs.h"

#include <algorithm>

namespace baton {
namespace {

/// How many of a prompt's `rows` to run in a step that has `used` of `budget` already, when they do not all
/// fit. It takes as few steps as filling each would, but makes them equal: a step of a few rows costs a
/// whole read of the weights, which a fuller step hides behind its arithmetic.
int even_share(int rows, int used, int budget) {
  const int steps = divide_up(used + rows, budget);
  return std::max(divide_up(used + rows, steps) - used, 0);
}

/// Whether another request's prompt could fill the step in which this one's ends.
bool has_follower(const Roster& roster, const Sequence& sequence) {
  const auto follows = [&](const Sequence* other) {
    return other->family != sequence.family && sequence.urgency() < other->urgency() &&
           other->prompt_rows() > 0;
  };
  return std::ranges::any_of(roster.running(), follows) ||
         (!roster.waiting().empty() && follows(roster.waiting().rbegin()->second));
}

/// How many of `wanted` drafts may follow the sequence's last token, by rows, max_tokens and free blocks.
int seat_drafts(Roster& roster, Sequence& sequence, int wanted, int spare_rows) {
  const int count = std::min({wanted, spare_rows, sequence.room_for_drafts()});
  return count > 0 && roster.reserve(sequence, sequence.length() + count) ? count : 0;
}

std::vector<Token> take_drafts(Roster& roster, Sequence& sequence, int spare_rows) {
  const std::vector<Token> guesses = std::exchange(sequence.drafts, {});
  const int count =
      seat_drafts(roster, sequence, static_cast<int>(guesses.size()) - sequence.unseen, spare_rows);
  if (count == 0) return {};
  const auto first = guesses.begin() + sequence.unseen;
  return {first, first + count};
}

Admission admission_of(const Sequence& sequence) {
  const Job& job = sequence.job();
  Admission admission{.id = sequence.id,
                      .choice = sequence.choice,
                      .tokens = job.prompt,
                      .prompt_length = sequence.lengths().prompt,
                      .sampling = job.sampling};
  if (job.guide) admission.sampling.min_tokens = 0;
  admission.tokens.insert(admission.tokens.end(), sequence.output.begin(), sequence.output.end());
  return admission;
}

void add_run(StepRequest& step, Sequence& sequence, int rows, std::vector<Token> drafts, int guesses = 0) {
  if (!std::exchange(sequence.on_workers, true)) step.admitted.push_back(admission_of(sequence));
  BlockTable& table = sequence.table;
  const int start = table.written, end = start + rows;
  const std::optional<PoolingType> pooling = sequence.job().pooling;
  const bool last = end == sequence.length(), sums = pooling == PoolingType::kMean;
  const bool given = last && sequence.answered();
  const bool asks = last && !given && sequence.job().steering != Steering::kNone;
  const bool sample = last && !pooling && !asks;
  const int last_logits = last && !given && sequence.moves_logits() ? 1 : 0;
  sequence.verifying = !drafts.empty() || guesses > 0 || asks;
  step.runs.push_back({
      .id = sequence.id,
      .start = start,
      .count = rows,
      .first_new_block = table.announced,
      .new_blocks = {table.blocks.begin() + table.announced, table.blocks.end()},
      .sample = sample,
      .drafts = std::move(drafts),
      .masked = sample && sequence.job().guide != nullptr,
      .score_prompt = sequence.unscored > 0 && end > sequence.scored_rows() && !sequence.holds_prompt(),
      .logits_rows = std::max(prompt_logit_rows(sequence, start, end), last_logits),
      .hidden_rows = sums              ? rows
                     : pooling && last ? 1
                                       : 0,
      .sum_hidden = sums,
      .given_logits = given ? sequence.given_logits : std::vector<float>(),
      .guesses = guesses,
  });
  table.announced = static_cast<int>(table.blocks.size());
  // Only a run can sample, so the row whose logits are to be edited is run again.
  table.written = asks && sequence.job().steering == Steering::kEdits ? end - 1 : end;
  sequence.unseen += sample ? 1 : 0;
  ++sequence.runs_in_flight;
}

/// Returns the rows used.
int add_prompt_runs(Roster& roster, int budget, int logit_rows) {
  int used = 0;
  for (Sequence* sequence : roster.running()) {
    if (used == budget) break;
    const int wanted = sequence->prompt_rows();
    int rows = std::min(wanted, budget - used);
    if (rows < wanted && !has_follower(roster, *sequence)) rows = even_share(wanted, used, budget);
    if (sequence->logits_owed > 0) rows = std::min(rows, logit_rows);
    if (sequence->moves_logits() && rows == wanted && logit_rows == 0) rows = std::max(rows - 1, 0);
    if (rows > 0) {
      const bool verifies = rows == wanted && sequence->logits_owed == 0;
      add_run(roster.next_step(), *sequence, rows,
              verifies ? take_drafts(roster, *sequence, budget - used - rows) : std::vector<Token>());
      const Run& run = roster.next_step().runs.back();
      logit_rows -= run.logits_rows + (run.given_logits.empty() ? 0 : 1);
      used += static_cast<int>(run.drafts.size());
    }
    used += rows;
    if (rows < wanted) break;
  }
  return used;
}

}  // namespace

int prompt_logit_rows(const Sequence& sequence, int start, int end) {
  const int first = std::max(start, sequence.first_owed_logits());
  return std::max(std::min(end, sequence.lengths().prompt) - first, 0);
}

void add_runs(Roster& roster, RowMix mix) {
  std::vector<Sequence*> decodes;
  int logit_rows = roster.limits().max_logit_rows;
  for (Sequence* sequence : roster.running()) {
    if (!mix.decodes || !sequence->decoding() || (sequence->moves_logits() && logit_rows == 0)) continue;
    logit_rows -= sequence->moves_logits() ? 1 : 0;
    decodes.push_back(sequence);
  }
  int spare_rows = roster.limits().max_rows - static_cast<int>(decodes.size());
  if (mix.prompts)
    spare_rows -= add_prompt_runs(roster, std::min(spare_rows, roster.limits().max_prompt_rows), logit_rows);
  for (Sequence* sequence : decodes) {
    std::vector<Token> drafts = take_drafts(roster, *sequence, spare_rows);
    const int ordered = std::exchange(sequence->guesses, 0);
    const int guesses = drafts.empty() ? seat_drafts(roster, *sequence, ordered, spare_rows) : 0;
    spare_rows -= static_cast<int>(drafts.size()) + guesses;
    add_run(roster.next_step(), *sequence, 1, std::move(drafts), guesses);
  }
}

}  // namespace baton

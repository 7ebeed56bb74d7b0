#include "engine/scheduler/runs.h"

#include <algorithm>
#include <iterator>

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

/// The guesses that follow the sequence's last token, as far as rows, max_tokens and free blocks allow.
std::vector<Token> take_drafts(Roster& roster, Sequence& sequence, int spare_rows) {
  const std::vector<Token> guesses = std::exchange(sequence.drafts, {});
  const int count = std::min({static_cast<int>(guesses.size()) - sequence.unseen, spare_rows,
                              sequence.lengths().max_positions() - sequence.length()});
  if (count <= 0 || !roster.reserve(sequence, sequence.length() + count)) return {};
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
  admission.tokens.insert(admission.tokens.end(), sequence.output.begin(), sequence.output.end());
  return admission;
}

void add_run(StepRequest& step, Sequence& sequence, int rows, std::vector<Token> drafts = {}) {
  if (!std::exchange(sequence.on_workers, true)) step.admitted.push_back(admission_of(sequence));
  BlockTable& table = sequence.table;
  const int start = table.written, end = start + rows;
  const std::optional<PoolingType> pooling = sequence.job().pooling;
  const bool last = end == sequence.length(), sample = last && !pooling, sums = pooling == PoolingType::kMean;
  sequence.verifying = !drafts.empty();
  step.runs.push_back({
      .id = sequence.id,
      .start = start,
      .count = rows,
      .first_new_block = table.announced,
      .new_blocks = {table.blocks.begin() + table.announced, table.blocks.end()},
      .sample = sample,
      .drafts = std::move(drafts),
      .score_prompt = sequence.unscored > 0 && end > sequence.scored_rows() && !sequence.holds_prompt(),
      .hidden_rows = sums              ? rows
                     : pooling && last ? 1
                                       : 0,
      .sum_hidden = sums,
  });
  table.announced = static_cast<int>(table.blocks.size());
  table.written = end;
  sequence.unseen += sample ? 1 : 0;
  ++sequence.runs_in_flight;
}

/// Returns the rows used.
int add_prompt_runs(Roster& roster, int budget) {
  int used = 0;
  for (Sequence* sequence : roster.running()) {
    if (used == budget) break;
    const int wanted = sequence->prompt_rows();
    int rows = std::min(wanted, budget - used);
    if (rows < wanted && !has_follower(roster, *sequence)) rows = even_share(wanted, used, budget);
    if (rows > 0) add_run(roster.next_step(), *sequence, rows);
    used += rows;
    if (rows < wanted) break;
  }
  return used;
}

}  // namespace

void add_runs(Roster& roster) {
  std::vector<Sequence*> decodes;
  std::ranges::copy_if(roster.running(), std::back_inserter(decodes), &Sequence::decoding);
  int spare_rows = roster.limits().max_rows - static_cast<int>(decodes.size());
  spare_rows -= add_prompt_runs(roster, std::min(spare_rows, roster.limits().max_prompt_rows));
  for (Sequence* sequence : decodes) {
    std::vector<Token> drafts = take_drafts(roster, *sequence, spare_rows);
    spare_rows -= static_cast<int>(drafts.size());
    add_run(roster.next_step(), *sequence, 1, std::move(drafts));
  }
}

}  // namespace baton

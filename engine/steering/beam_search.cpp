#include "engine/steering/beam_search.h"

#include <algorithm>
#include <cfloat>
#include <tuple>
#include <utility>

#include "common/errors.h"
#include "engine/steering/log_softmax.h"
#include "engine/stop_sequences.h"

namespace baton {
namespace {

/// As LogitEdit says, but to a logprob.
float edited_logprob(float logprob, const LogitEdit& edit) {
  const float biased = logprob + edit.bias;
  if (biased == -HUGE_VALF) return biased;
  const float repeated = biased > 0 ? biased / edit.repetition : biased * edit.repetition;
  return std::clamp(repeated - edit.penalty, -FLT_MAX, FLT_MAX);
}

}  // namespace

BeamSearcher::BeamSearcher(const Request& request, int max_output, int vocabulary)
    : rules_(request.beams.value()),
      max_output_(max_output),
      vocabulary_(vocabulary),
      stop_sequences_(request.stop_sequences),
      keeps_logits_(request.output_logits),
      sequence_{.tokens = request.prompt,
                .prompt_length = static_cast<int>(request.prompt.size()),
                .sampling = request.sampling},
      allowed_(request.sampling.allowed_tokens.empty() ? 0 : vocabulary),
      editor_(0) {
  for (const Token token : request.sampling.allowed_tokens) {
    if (token < vocabulary) allowed_[token] = true;
  }
}

std::vector<Token> BeamSearcher::tokens_of(size_t beam) const {
  std::vector<Token> tokens = sequence_.tokens;
  tokens.insert(tokens.end(), live_[beam].output.begin(), live_[beam].output.end());
  return tokens;
}

// Each stop token and sequence ends at most one of a beam's continuations. So these hold all that can be
// among the best `width` of the round, and among the best `width` that go on.
void BeamSearcher::add_candidates(int beam, std::vector<float> logprobs, std::vector<Candidate>& candidates) {
  logprobs.resize(vocabulary_);
  for (const LogitEdit& edit : editor_.edits_after(sequence_, live_[beam].output))
    logprobs[edit.token] = edited_logprob(logprobs[edit.token], edit);
  for (size_t token = 0; token < allowed_.size(); ++token) {
    if (!allowed_[token]) logprobs[token] = -HUGE_VALF;
  }
  const size_t count = rules_.width + sequence_.sampling.stop_tokens.size() + stop_sequences_.size();
  for (const auto [token, logprob] : likeliest(logprobs, count))
    candidates.push_back({{beam, token}, std::clamp(live_[beam].logprob_sum + logprob, -FLT_MAX, FLT_MAX)});
}

bool BeamSearcher::ends(const Move& move) const {
  if (length_ + 1 == max_output_) return true;
  const SamplingParams& sampling = sequence_.sampling;
  return length_ >= sampling.min_tokens &&
         (std::ranges::binary_search(sampling.stop_tokens, move.token) ||
          completes_any(stop_sequences_, live_[move.parent].output, move.token));
}

BeamSearcher::Beam BeamSearcher::extend(const Candidate& candidate, const SharedLogits& logits,
                                        std::span<const float> logprobs) const {
  const Token token = candidate.move.token;
  Beam beam = live_[candidate.move.parent];
  beam.output.push_back(token);
  beam.logprob_sum = candidate.logprob_sum;
  const std::optional<int> alternatives = sequence_.sampling.logprobs;
  if (!alternatives && !keeps_logits_) return beam;
  Link link{.scored = {token}, .logits = keeps_logits_ ? logits : nullptr};
  if (alternatives) {
    logprobs = logprobs.first(vocabulary_);
    link.scored = {token, logprobs[token], rank_of(logprobs, token), likeliest(logprobs, *alternatives)};
  }
  beam.links.push_back(std::make_shared<const Link>(std::move(link)));
  return beam;
}

double BeamSearcher::score_at(float logprob_sum, size_t length) const {
  return logprob_sum / std::pow(static_cast<double>(std::max<size_t>(length, 1)), rules_.length_penalty);
}

void BeamSearcher::keep_best(std::vector<Beam>& beams, size_t count) const {
  std::ranges::sort(beams, {}, [this](const Beam& beam) {
    return std::pair<double, const std::vector<Token>&>(-score(beam), beam.output);
  });
  beams.resize(std::min(beams.size(), count));
}

bool BeamSearcher::over() const {
  if (live_.empty()) return true;
  if (std::ssize(ended_) < rules_.width) return false;
  if (rules_.stopping == BeamSearch::Stopping::kEarly) return true;
  const bool at_longest = rules_.stopping == BeamSearch::Stopping::kNever && rules_.length_penalty > 0;
  return score_at(live_.front().logprob_sum, at_longest ? max_output_ : length_) <= score(ended_.back());
}

std::optional<std::vector<BeamSearcher::Move>> BeamSearcher::advance(std::span<const SharedLogits> logits,
                                                                     std::span<const float> edited) {
  BATON_CHECK(logits.size() == live_.size() && !live_.empty());
  if (length_ == 0) editor_ = LogitEditor(vocabulary_);  // so a search that waits in the queue is small
  const size_t width = logits.front()->size();
  std::vector<std::vector<float>> logprobs(live_.size());
  std::vector<Candidate> candidates;
  for (size_t beam = 0; beam < live_.size(); ++beam) {
    std::vector<float> row =
        log_softmax(edited.empty() ? *logits[beam] : edited.subspan(beam * width, width));
    if (row.empty()) return std::nullopt;
    if (sequence_.sampling.logprobs) logprobs[beam] = row;
    add_candidates(static_cast<int>(beam), std::move(row), candidates);
  }
  std::ranges::sort(candidates, {}, [](const Candidate& candidate) {
    return std::tuple(-candidate.logprob_sum, candidate.move.parent, candidate.move.token);
  });

  std::vector<Beam> next;
  std::vector<Move> moves;
  for (int rank = 0; rank < std::ssize(candidates) && std::ssize(next) < rules_.width; ++rank) {
    const Move& move = candidates[rank].move;
    const bool last = ends(move);
    if (last && rank >= rules_.width) continue;
    (last ? ended_ : next).push_back(extend(candidates[rank], logits[move.parent], logprobs[move.parent]));
    if (!last) moves.push_back(move);
  }
  keep_best(ended_, rules_.width);
  live_ = std::move(next);
  ++length_;
  if (!over()) return moves;
  live_.clear();
  return ended_.empty() ? std::nullopt : std::optional(std::vector<Move>());
}

std::vector<FoundBeam> BeamSearcher::best(int count) const {
  std::vector<Beam> beams = ended_;
  beams.insert(beams.end(), live_.begin(), live_.end());
  keep_best(beams, count);
  std::vector<FoundBeam> all;
  for (const Beam& beam : beams) {
    FoundBeam& found = all.emplace_back(
        FoundBeam{.logprob_sum = beam.logprob_sum,
                  .score = static_cast<float>(std::clamp<double>(score(beam), -FLT_MAX, FLT_MAX))});
    for (size_t i = 0; i < beam.output.size(); ++i) {
      found.tokens.push_back(beam.links.empty() ? ScoredToken{beam.output[i]} : beam.links[i]->scored);
      if (!keeps_logits_) continue;
      found.logits.insert(found.logits.end(), beam.links[i]->logits->begin(), beam.links[i]->logits->end());
    }
  }
  return all;
}

}  // namespace baton

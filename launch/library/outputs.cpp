#include "launch/library/outputs.h"

#include <algorithm>
#include <utility>

namespace baton {

Outputs::Outputs(const executor::Request& request, int vocabulary)
    : streaming_(request.streaming),
      wanted_(request.output_config),
      end_id_(request.end_id),
      vocabulary_(vocabulary),
      beams_(request.sampling_config.beam_width) {
  if (!streaming_ && !wanted_.exclude_input_from_output) prefix_ = request.input_token_ids;
}

std::optional<executor::Result> Outputs::add(RequestUpdate update) {
  if (!update.prompt_logits.empty()) context_logits_ = std::move(update.prompt_logits);
  for (ChoiceUpdate& choice : update.choices) {
    Beam& beam = beams_.at(choice.index);
    if (choice.index == 0) generated_ += static_cast<int>(choice.tokens.size());
    add(std::move(choice), beam);
  }
  if (update.last || (streaming_ && !beams_.front().tokens.empty())) return take(update.last);
  return std::nullopt;
}

void Outputs::add(ChoiceUpdate update, Beam& beam) const {
  for (const ScoredToken& token : update.tokens) {
    beam.tokens.push_back(token.token);
    beam.log_probs.push_back(token.logprob);
    beam.cum_log_prob += token.logprob;
  }
  if (has_beams()) beam.cum_log_prob = update.logprob_sum;
  beam.logits.insert(beam.logits.end(), update.logits.begin(), update.logits.end());
  if (!update.finish) return;
  using enum executor::FinishReason;
  switch (*update.finish) {
    case FinishReason::kLength: beam.finish = kLength; break;
    case FinishReason::kAbort: beam.finish = kCancelled; break;
    case FinishReason::kStop:
      beam.finish = !beam.tokens.empty() && beam.tokens.back() == end_id_ ? kEndId : kStopWords;
  }
}

executor::Result Outputs::cut_short() {
  for (Beam& beam : beams_) beam.finish = executor::FinishReason::kCancelled;
  return take(true);
}

executor::Result Outputs::take(bool is_final) {
  executor::Result result{.is_final = is_final};
  if (!context_logits_.empty()) {
    const int64_t rows = std::ssize(context_logits_) / vocabulary_;
    result.context_logits = HostTensor::of({rows, vocabulary_}, std::exchange(context_logits_, {}));
  }
  if (wanted_.return_generation_logits) result.generation_logits = take_generation_logits();
  if (wanted_.return_log_probs) {
    result.log_probs.emplace();
    result.cum_log_probs.emplace();
  }
  for (Beam& beam : beams_) {
    executor::Tokens& tokens = result.output_token_ids.emplace_back(prefix_);
    tokens.insert(tokens.end(), beam.tokens.begin(), beam.tokens.end());
    result.finish_reasons.push_back(beam.finish);
    if (wanted_.return_log_probs) {
      result.log_probs->push_back(beam.log_probs);
      result.cum_log_probs->push_back(beam.cum_log_prob);
    }
    beam.tokens.clear();
    beam.log_probs.clear();
  }
  return result;
}

/// Shorter beams end in zeros.
HostTensor Outputs::take_generation_logits() {
  int64_t longest = 0;
  for (const Beam& beam : beams_) longest = std::max(longest, std::ssize(beam.logits));
  HostTensor logits(DataType::kFloat32, {std::ssize(beams_), longest / vocabulary_, vocabulary_});
  for (float* row = logits.values<float>().data(); Beam & beam : beams_)
    std::ranges::copy(std::exchange(beam.logits, {}), std::exchange(row, row + longest));
  return logits;
}

}  // namespace baton

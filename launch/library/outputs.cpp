#include "launch/library/outputs.h"

#include <algorithm>
#include <utility>

namespace baton {

Outputs::Outputs(const executor::Request& request, int vocabulary, Front front)
    : streaming_(request.streaming),
      repeats_(front == Front::kExecutor),
      wanted_(request.output_config),
      end_id_(request.end_id),
      vocabulary_(vocabulary),
      beams_(request.sampling_config.beam_width) {
  if (!streaming_ && !wanted_.exclude_input_from_output) prefix_ = request.input_token_ids;
}

std::optional<executor::Result> Outputs::add(RequestUpdate update) {
  if (const std::vector<float>& logits = update.prompt_logits; !logits.empty())
    context_logits_ = HostTensor::of({std::ssize(logits) / vocabulary_, vocabulary_}, logits);
  for (ChoiceUpdate& choice : update.choices) {
    Beam& beam = beams_.at(choice.index);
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
  if (update.finish) beam.finish = finish(*update.finish, beam);
}

/// As in TensorRT-LLM, the end id counts in cum_log_prob, and is no part of the output.
executor::FinishReason Outputs::finish(FinishReason reason, Beam& beam) const {
  using enum executor::FinishReason;
  if (reason != FinishReason::kStop) return reason == FinishReason::kLength ? kLength : kCancelled;
  if (beam.tokens.empty() || beam.tokens.back() != end_id_) return kStopWords;
  beam.tokens.pop_back();
  beam.log_probs.pop_back();
  if (wanted_.return_generation_logits) beam.logits.resize(beam.tokens.size() * vocabulary_);
  return kEndId;
}

executor::Result Outputs::cut_short() {
  for (Beam& beam : beams_) beam.finish = executor::FinishReason::kCancelled;
  return take(true);
}

executor::Result Outputs::take(bool is_final) {
  executor::Result result{.is_final = is_final, .context_logits = context_logits_};
  if (!repeats_) context_logits_.reset();
  taken_ = tokens_generated();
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
    if (!repeats_) beam.log_probs.clear();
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

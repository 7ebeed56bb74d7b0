#include "engine/reply.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "common/errors.h"
#include "common/utf8.h"
#include "engine/stop_sequences.h"

namespace baton {

Reply::Reply(const Request& request, Lengths lengths, const Tokenizer& tokenizer)
    : prompt_tokens_(lengths.prompt),
      min_tokens_(request.sampling.min_tokens),
      max_tokens_(lengths.max_output),
      stop_tokens_have_text_(request.text.include_stop_str_in_output),
      stop_tokens_(request.sampling.stop_tokens),
      own_stop_tokens_(request.stop_token_ids),
      stop_sequences_(request.stop_sequences),
      pooling_(request.pooling),
      open_choices_(request.choices),
      logit_rows_due_(request.prompt_logits ? lengths.prompt : 0) {
  choices_.reserve(request.choices);
  for (int index = 0; index < request.choices; ++index) {
    choices_.push_back(
        {.text = TextStream(tokenizer, request.text, request.prompt), .pending = {.index = index}});
    if (max_tokens_ == 0) end(choices_.back(), FinishReason::kLength);
    if (!request.resumed.empty()) replay(choices_.back(), request.resumed[index]);
  }
  // A client that has any token has the first update too.
  const bool started = std::ranges::any_of(choices_, [](const ChoiceState& c) { return c.tokens > 0; });
  if (request.sampling.prompt_logprobs && !started) unscored_ = lengths.shared_positions();
}

void Reply::replay(ChoiceState& choice, const ResumedChoice& resumed) {
  for (const Token token : resumed.output) {
    if (choice.ended)
      reject_field("resumed", "resumed has tokens past the end of choice {}", choice.pending.index);
    push(choice, token);
  }
  std::string& text = choice.pending.text;
  const size_t sent = resumed.bytes_sent;
  if (sent > text.size() ||
      (sent < text.size() && utf8_prefix(text.substr(sent)).status != Utf8Prefix::kValid)) {
    reject_field("resumed",
                 "resumed says that {} bytes of choice {} were sent, but no character of it ends there", sent,
                 choice.pending.index);
  }
  text.erase(0, sent);
}

void Reply::add_scores(std::vector<ScoredToken> scores) {
  unscored_ -= static_cast<int>(scores.size());
  BATON_CHECK(unscored_ >= 0);
  std::ranges::move(scores, std::back_inserter(pending_.prompt_logprobs));
}

void Reply::add_prompt_logits(const std::vector<float>& logits, int vocabulary) {
  logit_rows_due_ -= static_cast<int>(logits.size() / vocabulary);
  BATON_CHECK(logit_rows_due_ >= 0);
  std::vector<float>& all = pending_.prompt_logits;
  all.reserve(static_cast<size_t>(prompt_tokens_) * vocabulary);
  all.insert(all.end(), logits.begin(), logits.end());
}

int Reply::add_tokens(int choice, std::vector<ScoredToken> tokens, std::vector<float> logits) {
  ChoiceState& state = choices_[choice];
  const int before = state.tokens;
  for (ScoredToken& token : tokens) {
    if (state.ended) break;
    push(state, token.token);
    state.pending.tokens.push_back(std::move(token));
  }
  const int taken = state.tokens - before;
  if (taken == 0 || logits.empty()) return taken;
  logits.resize(logits.size() / tokens.size() * taken);
  std::vector<float>& rows = state.pending.logits;
  if (rows.empty()) {
    rows = std::move(logits);
  } else {
    rows.insert(rows.end(), logits.begin(), logits.end());
  }
  return taken;
}

void Reply::set_beam_score(int choice, float logprob_sum, float score) {
  choices_[choice].pending.logprob_sum = logprob_sum;
  choices_[choice].pending.beam_score = score;
}

void Reply::ask(LogitsToEdit question) { pending_.to_edit = std::move(question); }

void Reply::add_pooled(std::vector<float> pooled) {
  if (!std::ranges::all_of(pooled, [](float value) { return std::isfinite(value); }))
    return fail("the model gave NaN or infinity, so there is no embedding");
  pending_.embedding = finish_embedding(std::move(pooled), prompt_tokens_, pooling_.value());
  end(choices_.front(), FinishReason::kStop);
}

void Reply::push(ChoiceState& choice, Token token) {
  const bool may_stop = ++choice.tokens > min_tokens_;
  const bool stops = may_stop && std::ranges::binary_search(stop_tokens_, token);
  if (!stops || stop_tokens_have_text_) choice.pending.text += choice.text.push(token, may_stop);
  if (choice.text.stopped_by()) {
    choice.pending.stop_reason = *choice.text.stopped_by();
  } else if (stops && std::ranges::find(own_stop_tokens_, token) != own_stop_tokens_.end()) {
    choice.pending.stop_reason = token;
  }
  const bool completes = may_stop && completes_any(stop_sequences_, choice.output, token);
  if (!stop_sequences_.empty()) choice.output.push_back(token);
  if (stops || completes || choice.text.stopped_by()) {
    end(choice, FinishReason::kStop);
  } else if (choice.tokens == max_tokens_) {
    end(choice, FinishReason::kLength);
  }
}

void Reply::end(ChoiceState& choice, FinishReason reason) {
  choice.pending.text += choice.text.finish();
  choice.pending.finish = reason;
  choice.ended = true;
  --open_choices_;
}

void Reply::abort() {
  for (ChoiceState& choice : choices_) {
    if (!choice.ended) end(choice, FinishReason::kAbort);
    if (awaits_scores()) choice.pending.finish = FinishReason::kAbort;  // also when it was only to score
  }
  if (awaits_scores()) drop_scores();
}

void Reply::drop_scores() {
  unscored_ = logit_rows_due_ = 0;
  pending_.prompt_logprobs.clear();
  pending_.prompt_logits = std::vector<float>();
}

void Reply::fail(std::string error) {
  pending_.error = std::move(error);
  if (!awaits_scores()) return;
  drop_scores();
  choices_.clear();
}

std::optional<RequestUpdate> Reply::take_update() {
  if (awaits_scores()) return std::nullopt;
  for (ChoiceState& choice : choices_) {
    ChoiceUpdate& update = choice.pending;
    if (update.tokens.empty() && update.text.empty() && !update.finish) continue;
    pending_.choices.push_back(std::exchange(update, {.index = update.index}));
  }
  pending_.last = ended();
  if (pending_.last) pending_.to_edit.reset();
  if (pending_.to_edit) logits_asked_ = pending_.to_edit->logits.size();
  if (pending_.choices.empty() && !pending_.last && !pending_.to_edit) return std::nullopt;
  return std::exchange(pending_, {.cached_tokens = pending_.cached_tokens});
}

}  // namespace baton

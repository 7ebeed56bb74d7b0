// One request's output: turns its choices' tokens into text, and decides where each choice ends.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache_manager/lengths.h"
#include "engine/request.h"
#include "engine/text/text_stream.h"

namespace baton {

/// The error of a request that has run into a dead end.
inline constexpr const char* kNoTokenLeft =
    "no token could be sampled: the request's constraint, allowed_token_ids, bad_words and min_tokens rule "
    "out every one, or the model gave NaN";

/// Gathers what happens to a request until it is taken as an update. Requires a normalised request.
class Reply {
 public:
  /// Replays Request::resumed. Throws InputError if that is not the start of a reply to this request.
  Reply(const Request& request, Lengths lengths, const Tokenizer& tokenizer);

  /// Whether the prompt's logprobs or logits are yet to come. No update is given before they have.
  bool awaits_scores() const { return unscored_ > 0 || logit_rows_due_ > 0; }
  /// How many logits the caller has been asked to edit, and has not given back.
  size_t logits_asked() const { return logits_asked_; }
  /// Whether the choice takes more tokens.
  bool open(int choice) const { return !choices_[choice].ended; }
  /// Whether the next update is the last.
  bool ended() const { return !pending_.error.empty() || (open_choices_ == 0 && !awaits_scores()); }

  void set_cached_tokens(int tokens) { pending_.cached_tokens = tokens; }
  void add_scores(std::vector<ScoredToken> scores);
  void add_prompt_logits(const std::vector<float>& logits, int vocabulary);
  /// Takes tokens until the choice ends, and their rows of `logits`, if any. Returns how many it took.
  int add_tokens(int choice, std::vector<ScoredToken> tokens, std::vector<float> logits = {});
  void set_beam_score(int choice, float logprob_sum, float score);
  void ask(LogitsToEdit question);
  void answered() { logits_asked_ = 0; }
  /// Ends a request for an embedding. See Progress::pooled.
  void add_pooled(std::vector<float> pooled);
  void abort();
  void fail(std::string error);

  /// All that is new since the last update, if anything is. Must not be called after the last.
  std::optional<RequestUpdate> take_update();

 private:
  struct ChoiceState {
    TextStream text;
    int tokens = 0;
    bool ended = false;
    ChoiceUpdate pending;
    std::vector<Token> output;  // kept only for stop sequences
  };

  void replay(ChoiceState& choice, const ResumedChoice& resumed);
  void push(ChoiceState& choice, Token token);
  void end(ChoiceState& choice, FinishReason reason);
  void drop_scores();

  int prompt_tokens_, min_tokens_, max_tokens_;
  bool stop_tokens_have_text_;
  std::vector<Token> stop_tokens_, own_stop_tokens_;
  std::vector<std::vector<Token>> stop_sequences_;
  std::vector<ChoiceState> choices_;
  std::optional<Pooling> pooling_;
  int open_choices_ = 0;
  int unscored_ = 0, logit_rows_due_ = 0;
  size_t logits_asked_ = 0;
  RequestUpdate pending_;
};

}  // namespace baton

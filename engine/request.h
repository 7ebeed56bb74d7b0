// A request as the engine takes it, and the updates that it gives back.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "comm/step.h"
#include "engine/pooling.h"
#include "engine/text/text_options.h"

namespace baton {

class Guide;

/// What one choice had produced, and its client had received, before the request moved here.
/// Updates then hold the tokens and the text that follow. A choice that `output` ends reports its finish
/// again. Prompt logprobs come only if no choice has any output.
struct ResumedChoice {
  std::vector<Token> output;
  size_t bytes_sent = 0;
};

/// Where a prefill instance's engine listens for peers.
struct PeerAddress {
  std::string host;
  int port = 0;

  auto operator<=>(const PeerAddress&) const = default;
};

/// Searches for the likeliest outputs as transformers' `generate` does. Nothing is sampled.
struct BeamSearch {
  /// When the search ends: once `width` beams have ended; once no better one is likely; once none is
  /// possible.
  enum class Stopping { kEarly, kLikely, kNever };

  int width = 1;
  /// A beam's score is the sum of its logprobs over its output's length to this power.
  double length_penalty = 1;
  Stopping stopping = Stopping::kLikely;
};

/// Plain data that decides the whole reply, so any engine can run it or carry it on.
struct Request {
  std::string id;
  int64_t created = 0;  // Unix time
  std::vector<Token> prompt;
  SamplingParams sampling;
  TextOptions text;
  int choices = 1;
  /// Unset: the rest of the context. 0 only scores the prompt.
  std::optional<int> max_tokens;
  /// The request's own stop ids. The engine adds them to sampling.stop_tokens, whose others are EOS.
  std::vector<Token> stop_token_ids;
  int64_t priority = 0;  // lower goes first
  std::string cache_salt;
  std::vector<ResumedChoice> resumed;  // empty, or one for each choice
  /// The instance that should compute the prompt. It changes no bit of the reply.
  std::optional<PeerAddress> prefill;
  /// Asks for the prompt's embedding, and no tokens. ServedModel::pooling is the model's own choice.
  /// Of the other members only id, created, prompt, priority and cache_salt then count.
  std::optional<Pooling> pooling;
  /// The choices are then the best `choices` beams, best first. They come together, in the last update; after
  /// an abort, the best so far.
  std::optional<BeamSearch> beams;
  /// An output that ends with one of these ends there, with kStop. Its tokens include them.
  std::vector<std::vector<Token>> stop_sequences;
  bool prompt_logits = false;  // see RequestUpdate::prompt_logits
  bool output_logits = false;  // see ChoiceUpdate::logits
  /// Each token waits until the caller has seen its logits, in a LogitsToEdit, and given them back.
  bool edit_logits = false;
  /// Guesses at the first tokens of the output, which are verified along with the prompt. They change no bit.
  std::vector<Token> drafts;
  /// Says which tokens each choice may take next. It never changes, and any engine of the model makes the
  /// same.
  std::shared_ptr<const Guide> guide;
};

enum class FinishReason { kStop, kLength, kAbort };

struct ChoiceUpdate {
  int index = 0;
  std::string text;                 // valid UTF-8; may be empty
  std::vector<ScoredToken> tokens;  // new since the last update; a stop token is among them
  std::optional<FinishReason> finish;
  std::variant<std::monostate, Token, std::string> stop_reason;  // the stop id or string; nothing for EOS
  std::vector<float> logits;  // with Request::output_logits, the model's own: [tokens, vocabulary]
  /// With Request::beams: the sum of the tokens' logprobs, and that after the length penalty.
  float logprob_sum = 0, beam_score = 0;
};

/// The logits of a request's next tokens, for Engine::resume. It has one choice, or a row for each live beam.
struct LogitsToEdit {
  std::vector<std::vector<Token>> tokens;  // for each row: the prompt, and the output so far
  std::vector<float> logits;               // [rows, vocabulary]
};

/// From this token of its output on, a choice comes from these weights.
struct VersionStart {
  int choice = 0;
  int first_token = 0;
  std::string version;
  std::string numerics_id;

  bool operator==(const VersionStart&) const = default;
};

struct RequestUpdate {
  /// If prompt logprobs were asked for, the first update has one for each prompt token but the first.
  std::vector<ScoredToken> prompt_logprobs;
  std::vector<ChoiceUpdate> choices;
  int cached_tokens = 0;  // prompt tokens that came from the prefix cache; the same in every update
  bool last = false;      // exactly one update of a request is the last
  std::string error;      // not empty: the request failed, and this update is the last
  /// With Request::pooling there is one update. Its one choice ends with kStop, and this is filled; or with
  /// kAbort.
  std::vector<float> embedding;
  /// With LoadConfig::dynamic, the weights that have begun to work on a choice since the last update.
  std::vector<VersionStart> versions;
  /// With Request::prompt_logits, in the first update: [prompt tokens, vocabulary].
  std::vector<float> prompt_logits;
  /// With Request::edit_logits. The request stands still until Engine::resume or Engine::abort.
  std::optional<LogitsToEdit> to_edit;
};

}  // namespace baton

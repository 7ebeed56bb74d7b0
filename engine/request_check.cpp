#include "engine/request_check.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <unordered_set>

#include "common/errors.h"
#include "engine/guidance/guide.h"
#include "engine/steering/steering_check.h"

namespace baton {
namespace {

constexpr float kMaxBias = 100;
constexpr size_t kMaxCopiedBytes = size_t{16} << 20;
// Twice the largest vocabulary in use. Some lists are gone through at each step, which holds up all requests.
constexpr size_t kMaxListed = size_t{1} << 19;

// Every `holds` is written so that NaN fails it.
template <class Number>
void require(bool holds, std::string_view field, std::string_view expected, Number value) {
  if (!holds) reject_field(field, "{} must be {}, not {}", field, expected, value);
}

void check_ids(std::span<const Token> ids, std::string_view field, int vocabulary) {
  for (const Token id : ids) {
    if (id < 0 || id >= vocabulary) {
      reject_field(field, "{} has the token id {}, outside the vocabulary of 0 to {}", field, id,
                   vocabulary - 1);
    }
  }
}

Lengths check_lengths(const Request& request, int limit) {
  const auto prompt = std::ssize(request.prompt);
  const std::optional<int> max_tokens = request.max_tokens;
  if (prompt == 0) reject_field("prompt", "prompt must not be empty");
  if (max_tokens) require(*max_tokens >= 0, "max_tokens", "0 or more", *max_tokens);
  if (const auto lengths = Lengths::within(limit, prompt, max_tokens)) return *lengths;
  if (!Lengths::within(limit, prompt, std::min(max_tokens.value_or(1), 1))) {
    reject_field("prompt",
                 "the prompt has {} tokens, and the maximum context length is {} tokens, output included",
                 prompt, limit);
  }
  reject_field(
      "max_tokens",
      "max_tokens is {} and the prompt has {} tokens: {} in all, but the maximum context length is {} "
      "tokens",
      *max_tokens, prompt, prompt + *max_tokens, limit);
}

void check_ranges(const SamplingParams& s) {
  require(s.temperature >= 0 && std::isfinite(s.temperature), "temperature", "finite and 0 or more",
          s.temperature);
  require(s.top_p > 0 && s.top_p <= 1, "top_p", "above 0 and at most 1", s.top_p);
  require(s.top_k >= -1, "top_k", "1 or more, or 0 or -1 for no limit", s.top_k);
  require(s.min_p >= 0 && s.min_p <= 1, "min_p", "from 0 to 1", s.min_p);
  require(s.repetition_penalty > 0 && std::isfinite(s.repetition_penalty), "repetition_penalty",
          "finite and above 0", s.repetition_penalty);
  require(std::abs(s.presence_penalty) <= 2, "presence_penalty", "from -2 to 2", s.presence_penalty);
  require(std::abs(s.frequency_penalty) <= 2, "frequency_penalty", "from -2 to 2", s.frequency_penalty);
}

void check_logprobs(std::optional<int> count, std::string_view field, const RequestLimits& limits) {
  if (!count) return;
  const bool capped = limits.max_logprobs >= 0 && limits.max_logprobs < limits.vocabulary;
  const int most = capped ? limits.max_logprobs : limits.vocabulary;
  if (*count < 0 || *count > most) {
    reject_field(field, "{} must be from 0 to {} ({}), not {}", field, most,
                 capped ? "--max-logprobs" : "the vocabulary's size", *count);
  }
}

void check_logit_bias(const SamplingParams& sampling, int vocabulary) {
  std::vector<Token> ids;
  for (const auto& [id, bias] : sampling.logit_bias) {
    if (std::isnan(bias)) reject_field("logit_bias", "logit_bias for the token id {} is not a number", id);
    ids.push_back(id);
  }
  check_ids(ids, "logit_bias", vocabulary);
  std::ranges::sort(ids);
  const auto twice = std::ranges::adjacent_find(ids);
  if (twice != ids.end()) reject_field("logit_bias", "logit_bias has the token id {} twice", *twice);
}

void check_count(size_t count, std::string_view field) {
  if (count > kMaxListed) reject_field(field, "{} has {} entries; the limit is {}", field, count, kMaxListed);
}

void check_token_lists(const Request& request, int vocabulary) {
  check_count(request.stop_token_ids.size(), "stop_token_ids");
  check_count(request.sampling.allowed_tokens.size(), "allowed_token_ids");
  check_count(request.sampling.bad_words.size(), "bad_words");
  check_ids(request.prompt, "prompt", vocabulary);
  check_ids(request.stop_token_ids, "stop_token_ids", vocabulary);
  check_ids(request.drafts, "drafts", vocabulary);
  check_ids(request.sampling.allowed_tokens, "allowed_token_ids", vocabulary);
  check_logit_bias(request.sampling, vocabulary);
  for (const std::vector<Token>& word : request.sampling.bad_words) {
    if (word.empty()) reject_field("bad_words", "bad_words must not hold an empty word");
    check_ids(word, "bad_words", vocabulary);
  }
}

// Only the first token is looked at. A dead end after it shows when the request gets there.
void check_something_is_allowed(const Request& request) {
  const SamplingParams& sampling = request.sampling;
  if (sampling.allowed_tokens.empty()) return;
  std::unordered_set<Token> left(sampling.allowed_tokens.begin(), sampling.allowed_tokens.end());
  for (const std::vector<Token>& word : sampling.bad_words) {
    if (word.size() == 1) left.erase(word.front());
  }
  if (sampling.min_tokens > 0) {
    for (const Token id : sampling.stop_tokens) left.erase(id);
    for (const Token id : request.stop_token_ids) left.erase(id);
  }
  if (left.empty()) {
    reject_field("allowed_token_ids", "bad_words and min_tokens rule out every one of allowed_token_ids");
  }
}

void check_resumed(const Request& request, int vocabulary) {
  if (!request.resumed.empty() && std::ssize(request.resumed) != request.choices) {
    reject_field("resumed", "resumed has {} choices, and n is {}", request.resumed.size(), request.choices);
  }
  for (const ResumedChoice& choice : request.resumed) check_ids(choice.output, "resumed", vocabulary);
}

void check_stops(const std::vector<std::string>& stops) {
  if (stops.size() > kMaxStops)
    reject_field("stop", "stop has {} strings; the limit is {}", stops.size(), kMaxStops);
  if (std::ranges::any_of(stops, &std::string::empty))
    reject_field("stop", "stop must not hold an empty string");
}

void check_stop_sequences(const std::vector<std::vector<Token>>& sequences, int vocabulary) {
  if (sequences.size() > kMaxStops)
    reject_field("stop_sequences", "stop_sequences has {} sequences; the limit is {}", sequences.size(),
                 kMaxStops);
  for (const std::vector<Token>& sequence : sequences) {
    if (sequence.empty()) reject_field("stop_sequences", "stop_sequences must not hold an empty sequence");
    check_ids(sequence, "stop_sequences", vocabulary);
  }
}

size_t copied_bytes(const Request& request) {
  const SamplingParams& sampling = request.sampling;
  size_t bytes = request.cache_salt.size() +
                 sizeof(Token) * (2 * sampling.logit_bias.size() + sampling.allowed_tokens.size() +
                                  sampling.stop_tokens.size() + request.stop_token_ids.size());
  for (const auto& word : sampling.bad_words)
    bytes += sizeof(std::vector<Token>) + sizeof(Token) * word.size();
  for (const auto& stop : request.text.stop) bytes += sizeof(std::string) + stop.size();
  return bytes;
}

// The embedding counts as the one output, and takes no place in the context.
Lengths check_embedding(const Request& request, const Pooling& pooling, const RequestLimits& limits) {
  const auto prompt = std::ssize(request.prompt);
  if (prompt == 0) reject_field("prompt", "prompt must not be empty");
  if (prompt > limits.max_model_len) {
    reject_field("prompt", "prompt has {} tokens, and the maximum context length is {} tokens", prompt,
                 limits.max_model_len);
  }
  check_ids(request.prompt, "prompt", limits.vocabulary);
  const int dimensions = pooling.dimensions.value_or(1);
  require(dimensions >= 1 && dimensions <= limits.embedding_size, "dimensions",
          fmt::format("from 1 to {}", limits.embedding_size), dimensions);
  return {.prompt = static_cast<int>(prompt), .max_output = 1};
}

}  // namespace

void check_runner(bool wants_embedding, bool model_pools) {
  if (wants_embedding && !model_pools)
    reject("this model generates text and gives no embeddings; for those, start it with --convert embed");
  if (!wants_embedding && model_pools)
    reject(
        "this model gives embeddings (/v1/embeddings) and generates no text; for that, start it with "
        "--runner generate");
}

void check_copies(const Request& request, size_t choices, std::string_view field) {
  const size_t bytes = copied_bytes(request);
  if ((choices - 1) * bytes <= kMaxCopiedBytes) return;
  reject_field(field,
               "{} asks for {} choices, each with a copy of {} bytes of stops, ids, biases and salt; the "
               "limit is {} bytes",
               field, choices, bytes, kMaxCopiedBytes);
}

Lengths check_request(const Request& request, const RequestLimits& limits) {
  check_runner(request.pooling.has_value(), limits.embedding_size > 0);
  if (request.pooling) return check_embedding(request, *request.pooling, limits);
  const SamplingParams& sampling = request.sampling;
  const Lengths lengths = check_lengths(request, limits.max_model_len);
  require(request.choices >= 1 && request.choices <= kMaxChoices, "n",
          fmt::format("from 1 to {}", kMaxChoices), request.choices);
  require(sampling.min_tokens >= 0 && sampling.min_tokens <= lengths.max_output, "min_tokens",
          fmt::format("from 0 to max_tokens ({})", lengths.max_output), sampling.min_tokens);
  check_ranges(sampling);
  check_logprobs(sampling.logprobs, "logprobs", limits);
  check_logprobs(sampling.prompt_logprobs, "prompt_logprobs", limits);
  check_token_lists(request, limits.vocabulary);
  check_something_is_allowed(request);
  check_stops(request.text.stop);
  check_copies(request, request.choices, "n");
  check_stop_sequences(request.stop_sequences, limits.vocabulary);
  check_resumed(request, limits.vocabulary);
  check_steering(request, lengths, limits);
  return lengths;
}

void normalise_request(Request& request, const RequestLimits& limits) {
  if (request.pooling) {
    request.sampling = {};
    request.text = {};
    request.choices = 1;
    request.resumed.clear();
    request.prefill.reset();
    request.beams.reset();
    request.guide.reset();
    request.prompt_logits = request.output_logits = request.edit_logits = false;
    return;
  }
  if (request.prompt_logits) request.prefill.reset();  // a peer sends only KV and logprobs
  if (request.guide && request.guide->form) {
    const std::vector<Token>& named = request.guide->form->named;
    request.text.kept_tokens.insert(request.text.kept_tokens.end(), named.begin(), named.end());
  }
  SamplingParams& sampling = request.sampling;
  sampling.top_k = std::max(sampling.top_k, 0);
  for (auto& [id, bias] : sampling.logit_bias) bias = std::clamp(bias, -kMaxBias, kMaxBias);

  std::vector<Token>& stops = sampling.stop_tokens;
  stops.insert(stops.end(), request.stop_token_ids.begin(), request.stop_token_ids.end());
  // A checkpoint may name an EOS that its model cannot produce.
  std::erase_if(stops, [&](Token id) { return id < 0 || id >= limits.vocabulary; });
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
}

}  // namespace baton

#include "engine/http/openai/sampling_fields.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <span>

#include "common/errors.h"
#include "engine/http/transport/error.h"

namespace baton::openai {
namespace {

constexpr double kMaxBias = 100;
constexpr size_t kMaxBadWords = 65536;  // each is tokenised twice

std::vector<std::pair<Token, float>> read_logit_bias(Fields& fields) {
  const Json& given = fields.object("logit_bias");
  if (given.is_null()) return {};
  std::map<Token, float> biases;  // "7" and "07" are one id
  for (const auto& [key, value] : given.as_object()) {
    Token id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      reject_field("logit_bias", "logit_bias has the key {}, which is not a token id", excerpt(key));
    }
    const double bias = value.as_number(fmt::format("logit_bias[{}]", id));
    biases[id] = static_cast<float>(std::clamp(bias, -kMaxBias, kMaxBias));
  }
  return {biases.begin(), biases.end()};
}

std::vector<Token> read_allowed_tokens(Fields& fields) {
  std::vector<Token> allowed = fields.tokens("allowed_token_ids");
  if (allowed.empty() && fields.has("allowed_token_ids")) {
    reject_field("allowed_token_ids", "allowed_token_ids is empty, so no token could be generated");
  }
  return allowed;
}

// A word is banned as it opens a text, and as it follows a space. vLLM skips the second form when it has
// another number of tokens, and so lets through most names in the middle of a sentence.
std::vector<std::vector<Token>> read_bad_words(Fields& fields, const Tokenizer& tokenizer) {
  std::vector<std::vector<Token>> banned;
  std::vector<std::string> words = fields.strings("bad_words");
  if (words.size() > kMaxBadWords)
    reject_field("bad_words", "bad_words has {} words; the limit is {}", words.size(), kMaxBadWords);
  for (std::string& word : words) {
    word.erase(0, word.find_first_not_of(" \t\n\v\f\r"));
    std::vector<Token> bare = tokenizer.encode(word, false), spaced = tokenizer.encode(' ' + word, false);
    if (bare.empty()) reject_field("bad_words", "bad_words must not hold an empty or blank string");
    const bool covered =
        spaced.size() >= bare.size() && std::ranges::equal(std::span(spaced).last(bare.size()), bare);
    banned.push_back(std::move(bare));
    if (!covered && !spaced.empty()) banned.push_back(std::move(spaced));
  }
  for (const Token id : fields.tokens("bad_words_token_ids")) banned.push_back({id});
  return banned;
}

SamplingParams read_sampling(Fields& fields, const ServedModel& model) {
  const SamplingDefaults& defaults = model.defaults;
  return {.temperature = fields.number("temperature", defaults.temperature),
          .top_p = fields.number("top_p", defaults.top_p),
          .top_k = fields.integer("top_k").value_or(defaults.top_k),
          .min_p = fields.number("min_p", defaults.min_p),
          .repetition_penalty = fields.number("repetition_penalty", defaults.repetition_penalty),
          .presence_penalty = fields.number("presence_penalty", 0),
          .frequency_penalty = fields.number("frequency_penalty", 0),
          .logit_bias = read_logit_bias(fields),
          .allowed_tokens = read_allowed_tokens(fields),
          .bad_words = read_bad_words(fields, model.tokenizer),
          .stop_tokens = fields.boolean("ignore_eos", false) ? std::vector<Token>() : model.eos_tokens,
          .min_tokens = fields.integer("min_tokens").value_or(0),
          .temp_scaled_logprobs = fields.boolean("temp_scaled_logprobs", false),
          .top_p_normalized_logprobs = fields.boolean("top_p_normalized_logprobs", false)};
}

TextOptions read_text_options(Fields& fields) {
  const Json& given = fields.get("stop");
  if (!given.is_null() && !given.is_string() && !given.is_array()) {
    reject_field("stop", "stop must be a string or an array of strings, not {}", given.kind());
  }
  return {.stop = given.is_string() ? std::vector{given.as_string()} : fields.strings("stop"),
          .include_stop_str_in_output = fields.boolean("include_stop_str_in_output", false),
          .skip_special_tokens = fields.boolean("skip_special_tokens", true),
          .spaces_between_special_tokens = fields.boolean("spaces_between_special_tokens", true)};
}

BeamSearch::Stopping read_stopping(Fields& fields) {
  const Json& given = fields.get("early_stopping");
  if (given.is_null() || given == Json(false)) return BeamSearch::Stopping::kLikely;
  if (given == Json(true)) return BeamSearch::Stopping::kEarly;
  if (given == Json("never")) return BeamSearch::Stopping::kNever;
  reject_field("early_stopping", "early_stopping must be true, false or \"never\", not {}",
               excerpt(given.dump()));
}

std::optional<BeamSearch> read_beams(Fields& fields, int choices) {
  const BeamSearch beams{.width = fields.integer("best_of").value_or(choices),
                         .length_penalty = fields.number("length_penalty", 1),
                         .stopping = read_stopping(fields)};
  if (fields.boolean("use_beam_search", false)) return beams;
  if (beams.length_penalty != 1)
    reject_field("length_penalty", "length_penalty needs use_beam_search to be true");
  if (beams.stopping != BeamSearch::Stopping::kLikely)
    reject_field("early_stopping", "early_stopping needs use_beam_search to be true");
  return std::nullopt;
}

}  // namespace

void check_model_name(Fields& fields, const ServedModel& model) {
  const std::string name = fields.string("model").value_or("");
  // "default" is what FastDeploy puts in place of a missing name.
  if (name.empty() || name == "default" || std::ranges::count(model.names, name) > 0) return;
  throw http::Error(
      404,
      fmt::format("the model {} does not exist; this server has '{}'", excerpt(name), model.names.front()),
      "model");
}

Request read_scheduling_fields(Fields& fields) {
  const std::optional<std::string> salt = fields.string("cache_salt");
  if (salt && salt->empty()) reject_field("cache_salt", "cache_salt must not be empty");
  return {.priority = fields.integer64("priority").value_or(0), .cache_salt = salt.value_or("")};
}

Request read_shared_fields(Fields& fields, const ServedModel& model) {
  Request request = read_scheduling_fields(fields);
  request.sampling = read_sampling(fields, model);
  request.text = read_text_options(fields);
  request.choices = fields.integer("n").value_or(1);
  request.beams = read_beams(fields, request.choices);
  request.stop_token_ids = fields.tokens("stop_token_ids");
  return request;
}

std::optional<int> read_logprob_count(Fields& fields, std::string_view name, const ServedModel& model) {
  const std::optional<int> count = fields.integer(name);
  if (count && *count < -1) reject_field(name, "{} must be 0 or more, or -1 for all, not {}", name, *count);
  return count == -1 ? model.sampled_vocabulary() : count;
}

}  // namespace baton::openai

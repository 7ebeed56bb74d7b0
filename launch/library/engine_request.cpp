#include "launch/library/engine_request.h"

#include <fmt/format.h>

#include <array>
#include <ctime>

#include "launch/library/engine_order.h"

namespace baton {
namespace {

void refuse_what_we_lack(const executor::SamplingConfig& asked) {
  if (asked.top_p_decay.value_or(1) != 1)
    reject("top_p_decay is {}, but a decaying top_p is not supported", *asked.top_p_decay);
  if (asked.beam_search_diversity_rate.value_or(0) != 0)
    reject("beam_search_diversity_rate is {}, but diverse beams are not supported",
           *asked.beam_search_diversity_rate);
}

SamplingParams read_sampling(const executor::SamplingConfig& asked) {
  const int top_k = asked.top_k.value_or(0);
  const float top_p = asked.top_p.value_or(0), temperature = asked.temperature.value_or(1);
  if (top_k < 0) reject_field("top_k", "top_k must be 0 or more, not {}", top_k);
  if (!(temperature >= 0)) reject("temperature must be 0 or more, not {}", temperature);
  const bool greedy = (top_k == 0 && top_p == 0) || asked.beam_width > 1;
  return {.seed = asked.random_seed.value_or(0),
          .temperature = greedy ? 0 : as_written(temperature),
          .top_p = top_p == 0 ? 1 : as_written(top_p),
          .top_k = top_k,
          .repetition_penalty = as_written(asked.repetition_penalty.value_or(1)),
          .presence_penalty = as_written(asked.presence_penalty.value_or(0)),
          .frequency_penalty = as_written(asked.frequency_penalty.value_or(0))};
}

BeamSearch read_beams(const executor::SamplingConfig& asked) {
  using enum BeamSearch::Stopping;
  const int early = asked.early_stopping.value_or(1);
  return {.width = asked.beam_width,
          .length_penalty = as_written(asked.length_penalty.value_or(0)),
          .stopping = early == 1   ? kEarly
                      : early == 0 ? kLikely
                                   : kNever};
}

std::vector<std::pair<Token, float>> read_bias(const HostTensor& bias, int vocabulary) {
  if (bias.type() != DataType::kFloat32 || bias.size() != static_cast<size_t>(vocabulary) ||
      bias.shape().empty() || bias.shape().back() != vocabulary) {
    reject("embedding_bias is {}; expected float32 [1, {}]", describe(bias), vocabulary);
  }
  std::vector<std::pair<Token, float>> nonzero;
  for (Token id = 0; const float value : bias.values<const float>()) {
    if (value != 0) nonzero.emplace_back(id, value);
    ++id;
  }
  return nonzero;
}

}  // namespace

Request make_engine_request(uint64_t id, const executor::Request& asked, int vocabulary, int max_beam_width) {
  const executor::SamplingConfig& sampling = asked.sampling_config;
  refuse_what_we_lack(sampling);
  if (asked.max_new_tokens < 1)
    reject_field("max_tokens", "max_tokens must be 1 or more, not {}", asked.max_new_tokens);
  if (sampling.beam_width < 1 || sampling.beam_width > max_beam_width)
    reject("beam_width is {}; expected 1 to max_beam_width, which is {}", sampling.beam_width,
           max_beam_width);
  const Token end = asked.end_id.value_or(-1);
  if (end < -1 || end >= vocabulary)
    reject("end_id is {}; expected 0 to {}, or -1 for none", end, vocabulary - 1);

  Request request{.id = std::to_string(id),
                  .created = std::time(nullptr),
                  .prompt = asked.input_token_ids,
                  .sampling = read_sampling(sampling),
                  .choices = sampling.beam_width,
                  .max_tokens = asked.max_new_tokens,
                  .stop_sequences = asked.stop_words,
                  .prompt_logits = asked.output_config.return_context_logits,
                  .output_logits = asked.output_config.return_generation_logits,
                  .drafts = asked.draft_token_ids};
  if (sampling.beam_width > 1) request.beams = read_beams(sampling);
  if (end >= 0) request.sampling.stop_tokens = {end};
  request.sampling.min_tokens = std::clamp(sampling.min_length.value_or(0), 0, asked.max_new_tokens);
  request.sampling.bad_words = asked.bad_words;
  if (asked.embedding_bias) request.sampling.logit_bias = read_bias(*asked.embedding_bias, vocabulary);
  if (asked.output_config.return_log_probs) request.sampling.logprobs = 0;
  return request;
}

std::string describe_refusal(const InputError& error, Front front) {
  struct Names {
    std::string_view engine, manager, executor;
  };
  static constexpr std::array kNames{Names{"prompt", "input_ids", "input_token_ids"},
                                     Names{"max_tokens", "request_output_len", "max_new_tokens"},
                                     Names{"top_k", "runtime_top_k", "top_k"},
                                     Names{"top_p", "runtime_top_p", "top_p"},
                                     Names{"length_penalty", "len_penalty", "length_penalty"},
                                     Names{"logit_bias", "embedding_bias", "embedding_bias"},
                                     Names{"bad_words", "bad_words_list", "bad_words"},
                                     Names{"stop_sequences", "stop_words_list", "stop_words"},
                                     Names{"drafts", "draft_input_ids", "draft_token_ids"}};
  const auto names = std::ranges::find(kNames, error.field(), &Names::engine);
  std::string message = error.what();
  if (names == kNames.end()) return message;
  const std::string_view own = front == Front::kGptManager ? names->manager : names->executor;
  if (message.starts_with(names->engine)) return message.replace(0, names->engine.size(), own);
  return fmt::format("{}: {}", own, message);
}

std::string describe(const HostTensor& tensor) {
  return fmt::format("{} [{}]", name_of(tensor.type()), fmt::join(tensor.shape(), ", "));
}

}  // namespace baton

#include "comm/step_codec.h"

#include "comm/kv_transfer_wire.h"
#include "comm/scored_token_wire.h"
#include "common/errors.h"

namespace baton {

BATON_WIRE_FIELDS(SamplingParams, seed, temperature, top_p, top_k, min_p, repetition_penalty,
                  presence_penalty, frequency_penalty, logit_bias, allowed_tokens, bad_words, stop_tokens,
                  min_tokens, logprobs, prompt_logprobs, temp_scaled_logprobs, top_p_normalized_logprobs)
BATON_WIRE_FIELDS(Admission, id, choice, tokens, prompt_length, sampling)
BATON_WIRE_FIELDS(BlockCopy, from, to)
BATON_WIRE_FIELDS(Run, id, start, count, first_new_block, new_blocks, sample, drafts, masked, score_prompt,
                  logits_rows, hidden_rows, sum_hidden, given_logits, guesses)
BATON_WIRE_FIELDS(StepRequest, id, transfers, released, admitted, copies, runs)
BATON_WIRE_FIELDS(StepMasks, step, allowed)
BATON_WIRE_FIELDS(RunOutput, id, tokens, prompt, logits, hidden, stuck, guessed, drafter_lag)
BATON_WIRE_FIELDS(ModelRunnerOutput, step, runs, drafter_micros, preview)

namespace {

constexpr char kind_of(const StepRequest&) { return 'S'; }
constexpr char kind_of(const StepMasks&) { return 'M'; }
constexpr char kind_of(const ModelRunnerOutput&) { return 'O'; }

std::string encode_with_kind(const auto& message) { return kind_of(message) + wire::encode(message); }

}  // namespace

std::string encode_message(const StepRequest& step) { return encode_with_kind(step); }
std::string encode_message(const StepMasks& masks) { return encode_with_kind(masks); }
std::string encode_message(const ModelRunnerOutput& output) { return encode_with_kind(output); }

template <class Message>
Message decode_message(std::string_view bytes) {
  const char kind = kind_of(Message{});
  if (!bytes.starts_with(kind)) reject("malformed message: expected one of kind '{}'", kind);
  return wire::decode<Message>(bytes.substr(1));
}

template StepRequest decode_message(std::string_view);
template StepMasks decode_message(std::string_view);
template ModelRunnerOutput decode_message(std::string_view);

}  // namespace baton

// What a GptManager takes and gives: requests and responses made of named tensors.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "baton/host_tensor.h"

namespace baton {

/// Leading dimensions of 1 may be added to, or left off, any input: [n] serves for [1, n].
namespace tensor_names {

// Required.
inline constexpr const char* kInputIds = "input_ids";               // int32 [1, n]
inline constexpr const char* kMaxNewTokens = "request_output_len";  // int32 [1, 1]

// Where the output ends. A list of words is int32 [2, L]: row 0 has all their tokens, and row 1 has where
// each word ends in row 0, and then -1. So {11, 12} and {13} are {{11, 12, 13}, {2, 3, -1}}.
inline constexpr const char* kEndId = "end_id";                   // int32 [1], not output; default -1: none
inline constexpr const char* kMinLength = "min_length";           // int32 [1]: no end_id among this many
inline constexpr const char* kStopWordsList = "stop_words_list";  // the output ends with the first of these
inline constexpr const char* kBadWordsList = "bad_words_list";    // and never holds one of these
inline constexpr const char* kPadId = "pad_id";                   // int32 [1]: fills up shorter beams

// Sampling. With neither top-k nor top-p, or with both 0, the likeliest token is taken.
inline constexpr const char* kRuntimeTopK = "runtime_top_k";             // int32 or float32 [1]
inline constexpr const char* kRuntimeTopP = "runtime_top_p";             // float32 [1]
inline constexpr const char* kTemperature = "temperature";               // float32 [1]; default 1
inline constexpr const char* kRandomSeed = "random_seed";                // uint64 or int64 [1]; default 0
inline constexpr const char* kRepetitionPenalty = "repetition_penalty";  // float32 [1]; default 1
inline constexpr const char* kPresencePenalty = "presence_penalty";      // float32 [1]; default 0
inline constexpr const char* kFrequencyPenalty = "frequency_penalty";    // float32 [1]; default 0
inline constexpr const char* kEmbeddingBias = "embedding_bias";  // float32 [1, vocabulary]: added to logits

// Beam search.
inline constexpr const char* kBeamWidth = "beam_width";          // int32 [1]; default 1
inline constexpr const char* kLengthPenalty = "len_penalty";     // float32 [1]; default 0
inline constexpr const char* kEarlyStopping = "early_stopping";  // int32 [1]: 1, the default; 0; 2 is never

// More outputs. Each is bool [1].
inline constexpr const char* kReturnLogProbs = "return_log_probs";
inline constexpr const char* kReturnContextLogits = "return_context_logits";
inline constexpr const char* kReturnGenerationLogits = "return_generation_logits";

// Guesses at the first tokens of the output. They change none; those that are right come in one step.
inline constexpr const char* kDraftInputIds = "draft_input_ids";  // int32 [n] or [1, n]

// Accepted and ignored.
inline constexpr const char* kInputLengths = "input_lengths";
inline constexpr const char* kDraftLogits = "draft_logits";

// Not supported: the response is an error that says so.
inline constexpr const char* kPromptEmbeddingTable = "prompt_embedding_table";
inline constexpr const char* kPromptVocabSize = "prompt_vocab_size";
inline constexpr const char* kLoraTaskId = "lora_task_id";
inline constexpr const char* kLoraWeights = "lora_weights";
inline constexpr const char* kLoraConfig = "lora_config";

// A response has these six, in this order; an error has none. Log probabilities that were not asked for are
// zeros, and such logits are one zero. In a stream, all but cum_log_probs hold only what is new: one
// token, or none if the request was stopped or has come to its end_id.
inline constexpr const char* kOutputIds = "output_ids";            // int32 [1, beams, n]: prompt, then output
inline constexpr const char* kSequenceLength = "sequence_length";  // int32 [1, beams]: where each row ends
inline constexpr const char* kOutputLogProbs = "output_log_probs";     // float32 [1, beams, new tokens]
inline constexpr const char* kCumLogProbs = "cum_log_probs";           // float32 [1, beams]
inline constexpr const char* kContextLogits = "context_logits";        // float32 [1, prompt, vocabulary]
inline constexpr const char* kGenerationLogits = "generation_logits";  // float32 [1, beams, new, vocabulary]

/// Throws, with the list of names, unless a request may have a tensor of this name.
BATON_API void check_input_name(std::string_view name);

}  // namespace tensor_names

struct NamedTensor {
  HostTensor tensor;
  std::string name;
};

/// Nothing is checked until a manager takes it. What is wrong with it then comes back as its response.
struct InferenceRequest {
  /// The caller's choice. It may be used again from its final response on.
  uint64_t request_id = 0;
  std::map<std::string, HostTensor> tensors;
  /// A response for each token, in place of one at the end. Beams always come at the end.
  bool is_streaming = false;
  /// Not with TrtGptModelType::kV1.
  LogitsPostProcessor logits_post_processor;
};

}  // namespace baton

// Replies and event streams in OpenAI's form, with vLLM's and FastDeploy's additions.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/http/call.h"
#include "engine/http/openai/logprobs.h"
#include "engine/text/output/output_parser.h"

namespace baton::openai {

enum class Api { kCompletions, kChat };

struct ReplyPrompt {
  std::vector<Token> tokens;
  std::string echo;  // comes before each choice's text
};

/// All that decides a reply's wording, apart from the engine's updates.
struct ReplyOptions {
  Api api = Api::kCompletions;
  std::string id;
  int64_t created = 0;
  std::chrono::steady_clock::time_point arrived;
  std::string model;
  std::string fingerprint;

  // Of a chat reply.
  std::string role;
  OutputForm form;
  bool function_call = false;  // a call takes that older form
  bool named_call = false;     // the request chose the tool, and then a call's finish_reason is stop

  std::vector<ReplyPrompt> prompts;
  int choices = 1;  // for each prompt

  std::optional<int> logprobs, prompt_logprobs;
  bool echo = false;
  bool skip_special_tokens = true;
  bool token_ids = false;
  bool tokens_as_ids = false;
  bool cached_tokens = false;

  Json kv_transfer_params;  // for an unstreamed reply, unless null

  bool stream_usage = false, continuous_usage = false;
  size_t tokens_per_chunk = 1;

  /// An id for a part of a choice, such as a tool call. Any instance makes the same.
  std::string part_id(std::string_view prefix, size_t choice, size_t part) const;
};

std::unique_ptr<ReplyFormat> make_reply_format(ReplyOptions options, Tokenizer tokenizer);

}  // namespace baton::openai

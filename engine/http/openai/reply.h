// Replies and event streams in OpenAI's form, with vLLM's and FastDeploy's additions.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/http/call.h"
#include "engine/http/openai/logprobs.h"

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
  std::string role;  // of a chat reply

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
};

std::unique_ptr<ReplyFormat> make_reply_format(ReplyOptions options, Tokenizer tokenizer);

}  // namespace baton::openai

// From the fields `prompt`, `messages` and `prompt_token_ids` to token ids.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/http/fields.h"
#include "engine/http/openai/tools.h"
#include "engine/served_model.h"

namespace baton::openai {

struct Prompt {
  std::vector<Token> tokens;
  std::optional<std::string> text;  // what the tokens were made from, if anything
};

/// "prompt_token_ids" if the request has them, or else `usual`.
std::string_view prompt_field(Fields& fields, std::string_view usual);

using Encode = std::function<std::vector<Token>(const std::string&)>;
/// A string, token ids, or a list of either; without `encode`, only ids. At least one prompt.
std::vector<Prompt> read_prompts(Fields& fields, std::string_view field, const Encode& encode);
std::vector<Prompt> read_completion_prompts(Fields& fields, const Tokenizer& tokenizer);

struct ChatPrompt {
  Prompt prompt;
  std::string role = "assistant";  // of the reply
  std::string opening;             // the last message's text, if it has that role
  bool continues = false;          // that message
  ToolUse tools;
};

/// From the template's variable of that name, the field of that name, or reasoning_effort, in this order.
std::optional<bool> read_enable_thinking(Fields& fields);

/// The one way from messages to tokens, for every route.
ChatPrompt read_chat_prompt(Fields& fields, const ServedModel& model, bool awaits_reply = true);

/// The fields `truncate_prompt_tokens` and `truncation_side`.
struct Truncation {
  std::optional<size_t> kept;
  bool from_left = true;

  /// All that fits is `context` less `output` tokens.
  static Truncation read(Fields& fields, std::string_view usual_side, int context, int output);
  /// Leaves room for `others` more. Returns whether it took any away.
  bool apply(std::vector<Token>& tokens, size_t others = 0) const;
};

}  // namespace baton::openai

#include "engine/http/openai/prompts.h"

#include <algorithm>

#include "common/errors.h"
#include "engine/text/chat_messages.h"
#include "engine/text/output/tool_prompt.h"

namespace baton::openai {
namespace {

constexpr size_t kMaxPrompts = 2048;

const Json& required(Fields& fields, std::string_view name) {
  const Json& value = fields.get(name);
  if (value.is_null()) reject_field(name, "{} is required", name);
  if (value == Json(Json::Array{})) reject_field(name, "{} must not be empty", name);
  return value;
}

bool is_token_list(const Json& value) { return value.is_array() && value.as_array().front().is_number(); }

ChatInput read_chat_input(Fields& fields, const Json& messages, const ToolUse& tools, bool awaits_reply) {
  const bool continues = fields.boolean("continue_final_message", false);
  ChatInput input{
      .messages = tools.legacy ? with_tool_calls(messages) : messages,
      .tools = tools.listed,
      .documents = fields.array("documents"),
      .variables = fields.object("chat_template_kwargs"),
      .add_generation_prompt = fields.boolean("add_generation_prompt", awaits_reply && !continues),
      .continue_final_message = continues,
      .chat_template = fields.string("chat_template")};
  if (const auto effort = fields.string("reasoning_effort")) input.variables.set("reasoning_effort", *effort);
  if (const auto thinks = read_enable_thinking(fields)) input.variables.set("enable_thinking", *thinks);
  return input;
}

/// Templates that do not know the role drop its messages, or write a name that the model has never seen.
void fit_developer_role(ChatInput& input, const ChatTemplates& templates) {
  const auto is_developers = [](const Json& message) { return message["role"] == "developer"; };
  if (std::ranges::none_of(input.messages.as_array("messages"), is_developers)) return;
  const std::string source = templates.source_for(input);
  if (source.find("'developer'") != std::string::npos || source.find("\"developer\"") != std::string::npos)
    return;
  Json::Array messages = input.messages.as_array();
  for (Json& message : messages) {
    if (is_developers(message)) message.set("role", "system");
  }
  input.messages = std::move(messages);
}

}  // namespace

std::optional<bool> read_enable_thinking(Fields& fields) {
  const Json &variable = fields.object("chat_template_kwargs")["enable_thinking"],
             &field = fields.get("enable_thinking");
  const std::optional<std::string> effort = fields.string("reasoning_effort");
  if (!variable.is_null()) return variable.is_bool() ? std::optional(variable.as_bool()) : std::nullopt;
  if (!field.is_null()) return field.as_bool("enable_thinking");
  return effort ? std::optional(*effort != "none") : std::nullopt;
}

std::string_view prompt_field(Fields& fields, std::string_view usual) {
  fields.get(usual);  // known, even where the ids take its place
  const Json& ids = fields.array("prompt_token_ids");
  return ids.is_null() || ids.as_array().empty() ? usual : "prompt_token_ids";
}

std::vector<Prompt> read_completion_prompts(Fields& fields, const Tokenizer& tokenizer) {
  const std::string_view field = prompt_field(fields, "prompt");
  const bool add_special_tokens = fields.boolean("add_special_tokens", true);
  const Encode encode = [&](const std::string& text) { return tokenizer.encode(text, add_special_tokens); };
  return read_prompts(fields, field, field == "prompt" ? encode : nullptr);
}

std::vector<Prompt> read_prompts(Fields& fields, std::string_view field, const Encode& encode) {
  const Json& given = required(fields, field);
  const auto read_one = [&](const Json& item) -> Prompt {
    if (item.is_array()) return {.tokens = as_tokens(item, field)};
    if (!item.is_string() || !encode) {
      reject_field(field, "{} must be {}token ids, or a list of such; it has {}", field,
                   encode ? "a string or " : "", item.kind());
    }
    return {.tokens = encode(item.as_string()), .text = item.as_string()};
  };
  if (!given.is_array() || is_token_list(given)) return {read_one(given)};

  if (given.as_array().size() > kMaxPrompts) {
    reject_field(field, "{} has {} prompts; the limit is {}", field, given.as_array().size(), kMaxPrompts);
  }
  std::vector<Prompt> prompts;
  for (const Json& item : given.as_array()) prompts.push_back(read_one(item));
  return prompts;
}

ChatPrompt read_chat_prompt(Fields& fields, const ServedModel& model, bool awaits_reply) {
  const std::string_view field = prompt_field(fields, "messages");
  const Json& given = required(fields, field);
  ToolUse tools = read_tools(fields, model);
  if (field != "messages" || is_token_list(given))
    return {.prompt = {.tokens = as_tokens(given, field)}, .tools = std::move(tools)};

  ChatInput input = read_chat_input(fields, given, tools, awaits_reply);
  const size_t count = given.as_array(field).size();
  const Json last = prepare_message(given.as_array().back(), count - 1, false);
  const std::string& last_text = last["content"].as_string();
  const bool raw = fields.boolean("disable_chat_template", false);
  if (raw && count != 1) {
    reject_field("disable_chat_template", "disable_chat_template needs exactly one message, not {}", count);
  }
  fit_developer_role(input, model.chat);
  if (!raw && tools.syntax) fit_tools(input, model.chat, *tools.syntax, !tools.callable.empty());
  std::string text = raw ? last_text : model.chat.render(input);
  std::vector<Token> tokens = model.tokenizer.encode(text, fields.boolean("add_special_tokens", false));

  ChatPrompt chat{.prompt = {.tokens = std::move(tokens), .text = std::move(text)},
                  .continues = input.continue_final_message,
                  .tools = std::move(tools)};
  if (!input.add_generation_prompt) chat.role = last["role"].as_string();
  if (last["role"].as_string() == chat.role) chat.opening = last_text;
  return chat;
}

Truncation Truncation::read(Fields& fields, std::string_view usual_side, int context, int output) {
  constexpr std::string_view kField = "truncate_prompt_tokens";
  const std::string side = fields.string("truncation_side").value_or(std::string(usual_side));
  if (side != "left" && side != "right") {
    reject_field("truncation_side", "truncation_side must be left or right, not {}", excerpt(side));
  }
  const std::optional<int> given = fields.integer(kField);
  if (!given) return {};
  if (*given != -1 && (*given < 1 || *given > context)) {
    reject_field(kField, "{} must be from 1 to {}, or -1 for all that fits, not {}", kField, context, *given);
  }
  return {.kept = *given > 0 ? *given : std::max(1, context - output), .from_left = side == "left"};
}

bool Truncation::apply(std::vector<Token>& tokens, size_t others) const {
  if (!kept || tokens.size() + others <= *kept) return false;
  const size_t left = *kept - std::min(*kept, others);
  if (from_left) tokens.erase(tokens.begin(), tokens.end() - static_cast<ptrdiff_t>(left));
  tokens.resize(left);
  return true;
}

}  // namespace baton::openai

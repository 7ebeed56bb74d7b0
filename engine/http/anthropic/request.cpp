// From the body of /v1/messages to a chat's.
#include <optional>
#include <utility>

#include "engine/engine.h"
#include "engine/http/anthropic/messages.h"
#include "engine/http/translation.h"
#include "engine/text/chat_messages.h"

namespace baton::anthropic {
namespace {

void add_result(const Json& block, const std::string& field, Transcript& transcript) {
  const std::string text =
      block["content"].is_null() ? "" : text_of_content(block["content"], field + ".content");
  // Chat templates have no other way to show it.
  transcript.add_result(block["tool_use_id"].as_string(field + ".tool_use_id"),
                        block["is_error"] == Json(true) ? "Error: " + text : text);
}

/// Takes any block but text.
void add_block(const std::string& role, const Json& block, const std::string& field, Transcript& transcript) {
  const std::string& type = block["type"].as_string(field + ".type");
  if (role == "user" && type == "tool_result") return add_result(block, field, transcript);
  if (role == "assistant" && type == "redacted_thinking") return;
  if (role == "assistant" && type == "thinking")
    return transcript.add_reasoning(block["thinking"].as_string(field + ".thinking"));
  if (role != "assistant" || type != "tool_use") {
    reject_field(
        field,
        "{}.type is {}; this server takes text, tool_result from the user, and thinking and tool_use "
        "from the assistant",
        field, excerpt(type));
  }
  transcript.add_call(block["id"].as_string(field + ".id"), block["name"].as_string(field + ".name"),
                      block["input"].as_object(field + ".input"));
}

void add_message(const Json& message, const std::string& field, Transcript& transcript) {
  const std::string& role = message["role"].as_string(field + ".role");
  if (role != "user" && role != "assistant" && role != "system")
    reject_field(field, "{}.role must be user, assistant or system, not {}", field, excerpt(role));
  const Json& content = message["content"];
  if (!content.is_array()) return transcript.add_text(role, text_of_content(content, field + ".content"));

  std::optional<std::string> text;  // of the text blocks in a row
  size_t index = 0;
  for (const Json& block : content.as_array()) {
    const std::string where = fmt::format("{}.content[{}]", field, index++);
    if (block["type"] == "text") {
      (text ? text->append("\n") : text.emplace()) += block["text"].as_string(where + ".text");
      continue;
    }
    if (text) transcript.add_text(role, std::exchange(text, std::nullopt).value());
    add_block(role, block, where, transcript);
  }
  if (text) transcript.add_text(role, *text);
}

void read_messages(Fields& fields, Translation& chat) {
  Transcript transcript;
  if (fields.has("system")) {
    const std::string system = text_of_content(fields.get("system"), "system");
    if (!system.empty()) transcript.add_text("system", system);
  }
  size_t index = 0;
  for (const Json& message : fields.get("messages").as_array("messages"))
    add_message(message, fmt::format("messages[{}]", index++), transcript);
  if (index == 0) reject_field("messages", "messages must not be empty");

  Json::Array messages = transcript.messages().as_array();
  if (!messages.empty() && messages.back()["role"] == "assistant") {
    if (messages.back().find("tool_calls"))
      reject_field("messages", "messages ends with a tool_use; a tool_result must follow it");
    const bool is_prefill = messages.back()["content"] != "";
    is_prefill ? chat.set("continue_final_message", true, "messages") : messages.pop_back();
  }
  chat.set("messages", std::move(messages), "messages");
}

Json read_tools(Fields& fields) {
  if (fields.array("tools").is_null()) return {};
  Json::Array tools;
  for (const Json& tool : fields.get("tools").as_array()) {
    if (!tool["type"].is_null() && tool["type"] != "custom") {
      reject_field("tools", "tools[{}] has the type {}, but only tools with an input_schema can be called",
                   tools.size(), excerpt(tool["type"].dump()));
    }
    tools.push_back(chat_tool(tool, tool["input_schema"]));
  }
  return tools;
}

void read_tool_choice(Fields& fields, Translation& chat) {
  const Json& given = fields.object("tool_choice");
  if (given.is_null()) return;
  const std::string& type = given["type"].as_string("tool_choice.type");
  if (type != "auto" && type != "any" && type != "tool" && type != "none")
    reject_field("tool_choice", "tool_choice.type must be auto, any, tool or none, not {}", excerpt(type));
  chat.set("tool_choice", type == "tool" ? given : Json(type == "any" ? "required" : type), "tool_choice");
  if (const Json& single = given["disable_parallel_tool_use"]; !single.is_null())
    chat.set("parallel_tool_calls", !single.as_bool("tool_choice.disable_parallel_tool_use"), "tool_choice");
}

void read_thinking(Fields& fields, const ServedModel& model, Translation& chat) {
  const Json& given = fields.object("thinking");
  if (given.is_null()) return;
  const std::string& type = given["type"].as_string("thinking.type");
  if (type != "enabled" && type != "adaptive" && type != "between_tools" && type != "disabled") {
    reject_field("thinking", "thinking.type must be enabled, adaptive, between_tools or disabled, not {}",
                 excerpt(type));
  }
  chat.set("enable_thinking", type != "disabled", "thinking");
  if (given["display"] == "omitted") chat.set("include_reasoning", false, "thinking.display");
  // Clients ask for thinking without knowing the model, and one that never thinks keeps any budget.
  if (!model.reasoning_parser.empty())
    chat.set("reasoning_max_tokens", given["budget_tokens"], "thinking.budget_tokens");
}

void read_output_config(Fields& fields, Translation& chat) {
  const Json& config = fields.object("output_config");
  chat.set("reasoning_effort", config["effort"], "output_config.effort");
  const bool older = fields.has("output_format") && config["format"].is_null();
  const std::string_view field = older ? "output_format" : "output_config.format";
  const Json& format = older ? fields.get("output_format") : config["format"];
  if (format.is_null()) return;
  if (format["type"] != "json_schema") reject_field(field, "{} must have the type json_schema", field);
  chat.set("response_format", Json::Object{{"type", "json_schema"}, {"json_schema", format}}, field);
}

Translation translate(Fields& fields, const ServedModel& model) {
  for (const char* name : {"mcp_servers", "container"})
    refuse_field(fields, name, "this server runs no tools itself");
  refuse_field(fields, "thread", "this server stores no messages; send the whole conversation without it");
  refuse_field(fields, "compaction", "this server summarises nothing; ask for a summary in a message");
  for (const char* without_effect : {"metadata", "cache_control", "context_management", "service_tier"})
    fields.get(without_effect);
  Translation chat(fields);
  read_messages(fields, chat);
  chat.set("stop", fields.array("stop_sequences"), "stop_sequences");
  chat.set("tools", read_tools(fields), "tools");
  read_tool_choice(fields, chat);
  read_thinking(fields, model, chat);
  read_output_config(fields, chat);
  return chat;
}

}  // namespace

Call read_message(Fields& fields, const openai::CallContext& context) {
  if (!fields.has("max_tokens")) reject_field("max_tokens", "max_tokens is required");
  Translation chat = translate(fields, context.engine.model());
  chat.set("max_tokens", fields.get("max_tokens"), "max_tokens");
  return chat.read_call(context, {.id_prefix = "msg_", .make_format = make_reply_format});
}

Json count_tokens(Fields& fields, const Engine& engine) {
  return Json::Object{{"input_tokens", translate(fields, engine.model()).count_tokens(engine)}};
}

}  // namespace baton::anthropic

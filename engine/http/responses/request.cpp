// From the body of /v1/responses to a chat's.
#include <algorithm>

#include "engine/engine.h"
#include "engine/http/responses/responses.h"
#include "engine/http/translation.h"
#include "engine/text/chat_messages.h"

namespace baton::responses {
namespace {

constexpr std::string_view kStateless =
    "this server stores no responses; send the earlier input and output items again in input";

void add_message(const Json& item, const std::string& field, Transcript& transcript) {
  const std::string& role = item["role"].as_string(field + ".role");
  if (role != "user" && role != "assistant" && role != "system" && role != "developer")
    reject_field(field, "{}.role must be user, assistant, system or developer, not {}", field, excerpt(role));
  transcript.add_text(role == "developer" ? "system" : role,
                      text_of_content(item["content"], field + ".content"));
}

void add_reasoning(const Json& item, const std::string& field, Transcript& transcript) {
  const bool has_content = item["content"].is_array() && !item["content"].as_array().empty();
  const std::string key = has_content ? "content" : "summary", where = field + '.' + key;
  if (item[key].is_null()) return;
  for (const Json& part : item[key].as_array(where))
    transcript.add_reasoning(part["text"].as_string(where + "[].text"));
}

void add_call(const Json& item, const std::string& field, Transcript& transcript) {
  const std::string where = field + ".arguments";
  const std::string& given = item["arguments"].as_string(where);
  transcript.add_call(item["call_id"].as_string(field + ".call_id"), item["name"].as_string(field + ".name"),
                      parse_arguments(given, where));
}

void add_item(const Json& item, const std::string& field, Transcript& transcript) {
  item.as_object(field);
  const Json& type = item["type"];
  if (type == "item_reference" || (type.is_null() && item["role"].is_null() && !item["id"].is_null()))
    reject_field(field, "{} refers to an earlier item, but {}", field, kStateless);
  if (type.is_null() || type == "message") return add_message(item, field, transcript);
  if (type == "reasoning") return add_reasoning(item, field, transcript);
  if (type == "function_call") return add_call(item, field, transcript);
  if (type != "function_call_output") {
    reject_field(field, "{}.type must be message, reasoning, function_call or function_call_output, not {}",
                 field, excerpt(type.as_string(field + ".type")));
  }
  transcript.add_result(item["call_id"].as_string(field + ".call_id"),
                        text_of_content(item["output"], field + ".output"));
}

Json read_input(Fields& fields) {
  const Json& input = fields.get("input");
  if (!input.is_string() && !input.is_array())
    reject_field("input", "input must be a string or an array of items, not {}", input.kind());
  Transcript transcript;
  if (const std::string text = fields.string("instructions").value_or(""); !text.empty())
    transcript.add_text("system", text);
  if (input.is_string()) {
    transcript.add_text("user", input.as_string());
  } else {
    size_t index = 0;
    for (const Json& item : input.as_array()) add_item(item, fmt::format("input[{}]", index++), transcript);
  }
  return transcript.messages();
}

Json read_tools(Fields& fields) {
  if (fields.array("tools").is_null()) return {};
  Json::Array tools;
  for (const Json& tool : fields.get("tools").as_array()) {
    if (tool["type"] != "function") {
      reject_field("tools", "tools[{}] has the type {}, but only functions can be called", tools.size(),
                   excerpt(tool["type"].dump()));
    }
    tools.push_back(chat_tool(tool, tool["parameters"]));
  }
  return tools;
}

Json read_tool_choice(Fields& fields) {
  const Json& given = fields.get("tool_choice");
  if (given["type"] != "allowed_tools") return given;
  return Json::Object{{"type", "allowed_tools"}, {"allowed_tools", given}};
}

Json read_format(Fields& fields) {
  const Json& format = fields.object("text")["format"];
  if (format["type"] != "json_schema") return format;
  return Json::Object{{"type", "json_schema"}, {"json_schema", format}};
}

void refuse_unsupported(Fields& fields) {
  for (const char* name : {"previous_response_id", "conversation", "background"})
    refuse_field(fields, name, kStateless);
  refuse_field(fields, "prompt", "this server stores no prompts; send the text in instructions");
  const std::string_view no_logprobs = "logprobs are offered on /v1/chat/completions";
  refuse_field(fields, "top_logprobs", no_logprobs);
  if (std::ranges::count(fields.strings("include"), "message.output_text.logprobs") > 0)
    reject_field("include", "include asks for message.output_text.logprobs, but {}", no_logprobs);
  fields.boolean("store", true);
  for (const char* without_effect : {"truncation", "max_tool_calls", "stream_options", "service_tier", "user",
                                     "safety_identifier", "prompt_cache_key", "prompt_cache_retention"}) {
    fields.get(without_effect);
  }
}

Translation translate(Fields& fields) {
  refuse_unsupported(fields);
  Translation chat(fields);
  chat.set("messages", read_input(fields), "input");
  chat.set("max_tokens", fields.get("max_output_tokens"), "max_output_tokens");
  chat.set("tools", read_tools(fields), "tools");
  chat.set("tool_choice", read_tool_choice(fields), "tool_choice");
  chat.set("parallel_tool_calls", fields.get("parallel_tool_calls"), "parallel_tool_calls");
  chat.set("response_format", read_format(fields), "text.format");
  chat.set("reasoning_effort", fields.object("reasoning")["effort"], "reasoning.effort");
  return chat;
}

Json read_settings(Fields& fields, const SamplingDefaults& defaults) {
  Json::Object settings{{"instructions", nullptr},
                        {"max_output_tokens", nullptr},
                        {"metadata", Json::Object{}},
                        {"parallel_tool_calls", true},
                        {"reasoning", nullptr},
                        {"temperature", defaults.temperature},
                        {"text", Json::Object{{"format", Json::Object{{"type", "text"}}}}},
                        {"tool_choice", "auto"},
                        {"tools", Json::Array{}},
                        {"top_p", defaults.top_p}};
  fields.object("metadata");
  for (auto& [name, value] : settings) {
    if (fields.has(name)) value = fields.get(name);
  }
  settings.insert(settings.end(),
                  {{"previous_response_id", nullptr}, {"store", false}, {"truncation", "disabled"}});
  return settings;
}

}  // namespace

Call read_response(Fields& fields, const openai::CallContext& context) {
  const auto make_format = [&](openai::ReplyOptions options, Tokenizer tokenizer) {
    return make_reply_format(std::move(options), std::move(tokenizer),
                             read_settings(fields, context.engine.model().defaults));
  };
  return translate(fields).read_call(context, {.id_prefix = "resp_", .make_format = make_format});
}

Json count_input_tokens(Fields& fields, const Engine& engine) {
  return Json::Object{{"object", "response.input_tokens"},
                      {"input_tokens", translate(fields).count_tokens(engine)}};
}

}  // namespace baton::responses

#include "engine/text/chat_messages.h"

#include <algorithm>

#include "common/errors.h"
#include "engine/text/jinja/unicode.h"
#include "engine/text/output/json_scanner.h"

namespace baton {
namespace {

// The same as transformers', in case a template changes the text's case or measures it.
constexpr std::string_view kMark = "CONTINUE_FINAL_MESSAGE_TAG ";

std::string text_of_part(const Json& part, const std::string& field) {
  if (part.is_string()) return part.as_string();
  part.as_object(field);
  const std::string& type = part["type"].as_string(field + ".type");
  const std::string key = type == "refusal" ? type : "text";
  if (type != key && type != "input_text" && type != "output_text") {
    reject_field(field + ".type", "{}.type is '{:.80}', but this server takes only text", field, type);
  }
  return part[key].as_string(field + "." + key);
}

Json prepare_content(const Json& content, const std::string& field, bool keep_parts) {
  if (content.is_string()) return content;
  if (!content.is_array())
    reject_field(field, "{} must be a string or an array of text parts, not {}", field, content.kind());
  Json::Array parts;
  std::string joined;
  for (size_t i = 0; i < content.as_array().size(); ++i) {
    std::string text = text_of_part(content.as_array()[i], fmt::format("{}[{}]", field, i));
    if (keep_parts) {
      parts.emplace_back(Json::Object{{"type", "text"}, {"text", std::move(text)}});
    } else {
      joined.append(i > 0 ? "\n" : "").append(text);
    }
  }
  return keep_parts ? Json(std::move(parts)) : Json(std::move(joined));
}

bool begins_object(std::string_view text) {
  JsonScanner scanner;
  return text.starts_with('{') && std::ranges::all_of(text, [&](char byte) { return scanner.push(byte); });
}

Json prepare_tool_calls(const Json& calls, const std::string& field) {
  Json::Array prepared = calls.as_array(field);
  for (size_t i = 0; i < prepared.size(); ++i) {
    const std::string where = fmt::format("{}[{}].function", field, i);
    Json function = prepared[i]["function"].as_object(where);
    function.set("arguments", parse_arguments(function["arguments"], where + ".arguments"));
    prepared[i].set("function", std::move(function));
  }
  return prepared;
}

// Clients and templates know an assistant's reasoning by three names.
void alias_reasoning(Json& message) {
  for (const std::string_view name : {"reasoning_content", "thinking", "reasoning"}) {
    const Json reasoning = message[name];
    if (reasoning.is_null()) continue;
    if (!message.find("thinking")) message.set("thinking", reasoning);
    message.set("reasoning_content", reasoning);
    return;
  }
}

}  // namespace

Json prepare_message(const Json& message, size_t index, bool keep_parts) {
  const std::string field = fmt::format("messages[{}]", index);
  Json::Object members = message.as_object(field);
  const bool is_silent =
      message["role"].as_string(field + ".role") == "assistant" && message["content"].is_null();
  // Templates ask `'tool_calls' in message`, so an empty list would read as a call.
  std::erase_if(members, [](const auto& member) {
    return member.first != "content" &&
           (member.second.is_null() || (member.first == "tool_calls" && member.second == Json::Array{}));
  });
  Json prepared = std::move(members);
  prepared.set("content",
               prepare_content(is_silent ? Json("") : message["content"], field + ".content", keep_parts));
  if (const Json* calls = prepared.find("tool_calls"))
    prepared.set("tool_calls", prepare_tool_calls(*calls, field + ".tool_calls"));
  alias_reasoning(prepared);
  return prepared;
}

Json::Array prepare_messages(const Json& messages, bool keep_parts) {
  Json::Array prepared;
  for (const Json& message : messages.as_array("messages")) {
    prepared.push_back(prepare_message(message, prepared.size(), keep_parts));
  }
  return prepared;
}

std::string text_of_content(const Json& content, const std::string& field) {
  return prepare_content(content, field, false).as_string();
}

Json parse_arguments(const Json& arguments, const std::string& field) {
  if (arguments.is_null() || arguments == "") return Json::Object{};
  if (!arguments.is_string()) return arguments;
  try {
    return Json::parse(arguments.as_string());
  } catch (const InputError& error) {
    if (!begins_object(arguments.as_string()))
      reject_field(field, "{} must hold JSON: {}", field, error.what());
  }
  try {
    return Json::parse(close_json(arguments.as_string()));
  } catch (const InputError&) {  // a lone surrogate, or a number beyond a double
    return Json::Object{};
  }
}

Continuation::Continuation(Json::Array& prepared_messages) {
  if (prepared_messages.empty() || prepared_messages.back()["content"] == Json::Array{}) {
    reject_field("continue_final_message",
                 "continue_final_message is set, but there is no final text to continue");
  }
  const auto mark = [&](Json& holder, std::string_view key) {
    final_text_ = holder[key].as_string();
    holder.set(key, final_text_ + std::string(kMark));
  };
  Json& message = prepared_messages.back();
  if (message["content"].is_string()) {
    mark(message, "content");
  } else {
    Json::Array parts = message["content"].as_array();
    mark(parts.back(), "text");
    message.set("content", std::move(parts));
  }
}

std::string Continuation::cut(std::string prompt) const {
  const size_t at = prompt.rfind(jinja::strip(kMark));
  if (at == std::string::npos || jinja::find_text(prompt, jinja::strip(final_text_)) == std::string::npos) {
    reject_field("continue_final_message",
                 "continue_final_message is set, but the chat template drops or alters the final message");
  }
  // A template that trims the mark's space would have trimmed the message's too.
  const std::string_view before = std::string_view(prompt).substr(0, at);
  prompt.resize(prompt.compare(at, kMark.size(), kMark) == 0 ? at : jinja::strip_right(before).size());
  return prompt;
}

}  // namespace baton

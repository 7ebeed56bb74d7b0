#include "engine/text/output/tool_prompt.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/errors.h"
#include "engine/text/chat_messages.h"
#include "engine/text/output/json_scanner.h"

namespace baton {
namespace {

constexpr std::string_view kProbe = "probe_tool";
constexpr std::string_view kProbeTools = R"([{"type": "function", "function": {
    "name": "probe_tool", "description": "A tool.", "parameters": {
      "type": "object", "properties": {"x": {"type": "integer", "description": "A number."}}, "required": ["x"]}}}])";
constexpr std::string_view kProbeMessages = R"([
    {"role": "user", "content": "Call it."},
    {"role": "assistant", "tool_calls": [
      {"id": "123456789", "type": "function", "function": {"name": "probe_tool", "arguments": {"x": 1}}}]},
    {"role": "tool", "tool_call_id": "123456789", "name": "probe_tool", "content": "2"}])";

/// Nothing if the template refuses.
std::optional<std::string> render_probe(const ChatTemplates& templates, const std::optional<std::string>& own,
                                        bool with_call) {
  Json::Array messages = Json::parse(kProbeMessages).as_array();
  if (!with_call) messages.resize(1);
  try {
    return templates.render(
        {.messages = std::move(messages), .tools = Json::parse(kProbeTools), .chat_template = own});
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string without_space(std::string text) {
  std::erase_if(text, is_json_space);
  return text;
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool has_calls(const Json& messages) {
  return std::ranges::any_of(messages.as_array("messages"), [](const Json& message) {
    return message["role"] == "tool" ||
           (message["tool_calls"].is_array() && !message["tool_calls"].as_array().empty());
  });
}

void add_paragraph(std::string& text, std::string_view more, std::string_view separator) {
  text.append(text.empty() || more.empty() ? "" : separator).append(more);
}

// It names no tag but the call's, since small models write whichever they have been shown.
std::string describe(const Json& tools, const CallSyntax& syntax) {
  std::string text = "You are an assistant that can call functions. These are available:\n";
  for (const Json& tool : tools.as_array()) text += tool["function"].dump() + '\n';
  return text + "\nIf a function fits the request, your reply must be a call of it, in this format:\n" +
         syntax.start("FUNCTION") + R"({"PARAMETER": VALUE})" + syntax.end() +
         "\nOtherwise, answer in plain text.";
}

Json with_calls_as_text(const Json& message, size_t index, const CallSyntax& syntax) {
  if (!message.find("tool_calls")) return message;
  std::string text = message["content"].as_string();
  const std::string field = fmt::format("messages[{}].tool_calls[].function.name", index);
  for (const Json& call : message["tool_calls"].as_array()) {
    const Json& function = call["function"];
    const std::string start = syntax.start(function["name"].as_string(field));
    add_paragraph(text, start + function["arguments"].dump() + syntax.end(), "\n");
  }
  Json::Object members = message.as_object();
  std::erase_if(members, [](const auto& member) { return member.first == "tool_calls"; });
  Json plain = std::move(members);
  plain.set("content", std::move(text));
  return plain;
}

/// Results are the user's turn, together with what the user adds: some templates insist that turns alternate.
Json::Array as_plain_turns(const Json& messages, const CallSyntax& syntax) {
  Json::Array turns;
  std::string results;
  const auto add_results = [&] {
    if (!results.empty())
      turns.emplace_back(Json::Object{{"role", "user"}, {"content", std::exchange(results, {})}});
  };
  size_t index = 0;
  for (const Json& message : prepare_messages(messages, false)) {
    const std::string& text = message["content"].as_string();
    if (message["role"] == "tool") {
      add_paragraph(results, fmt::format("<tool_response>\n{}\n</tool_response>", text), "\n");
    } else if (message["role"] == "user" && !results.empty()) {
      add_paragraph(results, text, "\n\n");
    } else {
      add_results();
      turns.push_back(with_calls_as_text(message, index, syntax));
    }
    ++index;
  }
  add_results();
  return turns;
}

/// Each call becomes a message of its own, and its result follows it.
Json::Array with_single_calls(const Json& messages) {
  prepare_messages(messages, false);  // so that an error has the index that the client knows
  const Json::Array& all = messages.as_array();
  Json::Array turns;
  for (auto next = all.begin(); next != all.end();) {
    const Json& message = *next++;
    if (message["tool_calls"].is_null() || message["tool_calls"].as_array().size() < 2) {
      turns.push_back(message);
      continue;
    }
    std::multimap<std::string, const Json*> results;  // by the ids of their calls
    for (; next != all.end() && (*next)["role"] == "tool"; ++next)
      results.emplace((*next)["tool_call_id"].dump(), &*next);
    Json single = message;
    for (const Json& call : message["tool_calls"].as_array()) {
      single.set("tool_calls", Json::Array(1, call));
      turns.push_back(std::exchange(single, Json::Object{{"role", "assistant"}}));
      const auto result = results.lower_bound(call["id"].dump());
      if (result != results.end() && result->first == call["id"].dump())
        turns.push_back(*results.extract(result).mapped());
    }
    for (const auto& [id, stray] : results) turns.push_back(*stray);
  }
  return turns;
}

void add_to_system_message(Json::Array& turns, std::string_view more) {
  if (turns.empty() || turns.front()["role"] != "system")
    turns.insert(turns.begin(), Json(Json::Object{{"role", "system"}, {"content", ""}}));
  std::string text = turns.front()["content"].as_string();
  add_paragraph(text, more, "\n\n");
  turns.front().set("content", std::move(text));
}

}  // namespace

const ReasoningSyntax* detect_reasoning(const ChatTemplates& templates) {
  const std::string source = templates.source().value_or("");
  if (!contains(source, kThinkReasoning.open) && !contains(source, kThinkReasoning.close)) return nullptr;
  return contains(source, kErnieReasoning.answer_open) ? &kErnieReasoning : &kThinkReasoning;
}

const CallSyntax& detect_calls(const ChatTemplates& templates, const std::optional<std::string>& own) {
  const std::string prompt = without_space(render_probe(templates, own, true).value_or(""));
  for (const CallSyntax* syntax : {&kHermesCalls, &kLlamaCalls}) {
    if (contains(prompt, without_space(syntax->start(kProbe) + R"({"x": 1})" + syntax->end())))
      return *syntax;
  }
  return kGenericCalls;
}

void fit_tools(ChatInput& input, const ChatTemplates& templates, const CallSyntax& syntax, bool may_call) {
  if (!may_call && (input.chat_template || !has_calls(input.messages))) return;
  if (&syntax != &kGenericCalls) {
    const std::optional<std::string> probe = render_probe(templates, input.chat_template, false);
    if (!probe || contains(*probe, kProbe)) {
      if (syntax.is_bare()) input.messages = with_single_calls(input.messages);
      return;
    }
  }
  Json::Array turns = as_plain_turns(input.messages, syntax);
  if (may_call) add_to_system_message(turns, describe(input.tools, syntax));
  input.messages = std::move(turns);
  input.tools = nullptr;
}

}  // namespace baton

#include "engine/http/translation.h"

#include <utility>

#include "engine/http/openai/model_routes.h"

namespace baton {
namespace {

constexpr std::string_view kSharedFields[] = {
    "model",
    "stream",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "min_tokens",
    "ignore_eos",
    "stop",
    "stop_token_ids",
    "structured_outputs",
    "chat_template_kwargs",
    "enable_thinking",
    "include_reasoning",
    "reasoning_max_tokens",
    "thinking_token_budget",
    "priority",
    "cache_salt",
    "disaggregate_info",
    "kv_transfer_params",
};

template <class Read>
auto with_fields(const Json& body, const Spellings& spellings, Read read) {
  try {
    Fields fields(body);
    return read(fields);
  } catch (const InputError& error) {
    throw respelt(error, spellings);
  }
}

}  // namespace

Transcript::Turn& Transcript::turn_of(std::string_view role) {
  if (turns_.empty() || turns_.back().role != role || role == "user")
    turns_.push_back({.role = std::string(role)});
  return turns_.back();
}

void Transcript::add_text(std::string_view role, std::string_view text) {
  Turn& turn = turn_of(role);
  // A reply's text goes on after a call just where it left off.
  if (!turn.text.empty() && turn.calls.empty()) turn.text += "\n\n";
  turn.text += text;
}

void Transcript::add_reasoning(std::string_view text) {
  if (const Turn& turn = turn_of("assistant"); !turn.text.empty() || !turn.calls.empty())
    turns_.push_back({.role = "assistant"});
  std::string& reasoning = turns_.back().reasoning;
  reasoning.append(reasoning.empty() ? "" : "\n\n").append(text);
}

void Transcript::add_call(const std::string& id, const std::string& name, const Json& arguments) {
  const Json function = Json::Object{{"name", name}, {"arguments", arguments}};
  turn_of("assistant")
      .calls.emplace_back(Json::Object{{"id", id}, {"type", "function"}, {"function", function}});
  called_[id] = name;
}

void Transcript::add_result(const std::string& id, std::string text) {
  turns_.push_back({.role = "tool", .text = std::move(text), .call_id = id});
}

Json Transcript::messages() const {
  Json::Array messages;
  for (const Turn& turn : turns_) {
    Json& message = messages.emplace_back(Json::Object{{"role", turn.role}, {"content", turn.text}});
    if (!turn.reasoning.empty()) message.set("reasoning_content", turn.reasoning);
    if (!turn.calls.empty()) message.set("tool_calls", turn.calls);
    if (turn.role != "tool") continue;
    message.set("tool_call_id", turn.call_id);
    if (const auto call = called_.find(turn.call_id); call != called_.end())
      message.set("name", call->second);
  }
  return messages;
}

Translation::Translation(Fields& given) {
  for (const std::string_view name : kSharedFields) {
    if (given.has(name)) body_.set(name, given.get(name));
  }
}

void Translation::set(const std::string& name, Json value, std::string_view given_name) {
  if (value.is_null() && body_.find(name)) return;
  body_.set(name, std::move(value));
  spellings_[name] = given_name;
}

Call Translation::read_call(const openai::CallContext& context, const openai::ChatWording& wording) const {
  return with_fields(body_, spellings_,
                     [&](Fields& fields) { return openai::read_chat(fields, context, wording); });
}

int64_t Translation::count_tokens(const Engine& engine) const {
  return with_fields(body_, spellings_,
                     [&](Fields& fields) { return openai::tokenize(fields, engine)["count"].as_int(); });
}

Json chat_tool(const Json& flat, const Json& schema) {
  Json::Object function{{"name", flat["name"]},
                        {"description", flat["description"]},
                        {"parameters", schema},
                        {"strict", flat["strict"]}};
  std::erase_if(function, [](const auto& member) { return member.second.is_null(); });
  return Json::Object{{"type", "function"}, {"function", std::move(function)}};
}

void refuse_field(Fields& fields, std::string_view name, std::string_view reason) {
  const Json& value = fields.get(name);
  if (value.is_null() || value == Json(false) || value == Json(0) || value == "" ||
      value == Json(Json::Array{}))
    return;
  reject_field(name, "{} is not supported: {}", name, reason);
}

}  // namespace baton

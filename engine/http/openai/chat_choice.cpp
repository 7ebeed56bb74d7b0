#include "engine/http/openai/chat_choice.h"

#include <utility>

namespace baton::openai {

struct ChatChoice::Parts {
  struct Call {
    size_t index = 0;
    std::string name;  // empty if an earlier delta had it
    std::string arguments;
  };

  std::string reasoning, content;
  std::vector<Call> calls;
};

Json ChatChoice::message(std::string_view echo, const ChoiceUpdate& update) {
  Parts parts = parse(echo, update);
  const Json reasoning = parts.reasoning.empty() ? Json() : Json(std::move(parts.reasoning));
  Json message;
  message.set("role", options_.role);
  message.set("content", parts.content.empty() && calls_ > 0 ? Json() : Json(std::move(parts.content)));
  message.set("reasoning", reasoning);
  message.set("reasoning_content", reasoning);
  message.set("tool_calls", Json::Array{});
  add_calls(parts, update.index, false, message);
  return message;
}

Json ChatChoice::delta(std::string_view echo, const ChoiceUpdate& update) {
  Parts parts = parse(echo, update);
  Json delta;
  if (!parts.reasoning.empty()) {
    delta.set("reasoning", parts.reasoning);
    delta.set("reasoning_content", parts.reasoning);
  }
  add_calls(parts, update.index, true, delta);
  if (!parts.content.empty() || delta.is_null()) delta.set("content", std::move(parts.content));
  return delta;
}

Json ChatChoice::stop_word() const {
  if (!parser_.has_whole_call() || options_.named_call) return "stop";
  return options_.function_call ? "function_call" : "tool_calls";
}

ChatChoice::Parts ChatChoice::parse(std::string_view echo, const ChoiceUpdate& update) {
  Parts parts{.content = std::string(echo)};
  parser_.count(update.tokens, tokenizer_);
  for (OutputPiece& piece : parser_.push(update.text, update.finish.has_value())) {
    using enum OutputPiece::Kind;
    switch (piece.kind) {
      case kReasoning: parts.reasoning += piece.text; break;
      case kContent: parts.content += piece.text; break;
      case kCall: parts.calls.push_back({.index = calls_++, .name = std::move(piece.text)}); break;
      case kArguments:
        if (parts.calls.empty()) parts.calls.push_back({.index = calls_ - 1});
        parts.calls.back().arguments += piece.text;
        break;
      case kCallEnd: break;
    }
  }
  return parts;
}

void ChatChoice::add_calls(const Parts& parts, int choice, bool with_index, Json& message) const {
  Json::Array calls;
  for (const Parts::Call& part : parts.calls) {
    Json call, function;
    if (with_index) call.set("index", part.index);
    if (!part.name.empty()) {
      call.set("id", options_.part_id("call_", choice, part.index));
      call.set("type", "function");
      function.set("name", part.name);
    }
    function.set("arguments", part.arguments);
    if (options_.function_call) return message.set("function_call", std::move(function));
    call.set("function", std::move(function));
    calls.push_back(std::move(call));
  }
  if (!calls.empty()) message.set("tool_calls", std::move(calls));
}

}  // namespace baton::openai

#include "engine/text/output/call_parser.h"

#include <algorithm>
#include <utility>

#include "common/errors.h"
#include "common/json.h"

namespace baton {
namespace {

using Kind = OutputPiece::Kind;

// An answer that merely is JSON must not be held back to its end.
constexpr size_t kMaxUntaggedHeadBytes = 512;

/// Null for what only the scanner takes, such as a lone surrogate.
Json parse_or_null(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const InputError&) {
    return {};
  }
}

/// Models mix the two keys up.
const Json& arguments_of(const Json& call) {
  return call[call.find("arguments") ? "arguments" : "parameters"];
}

bool names_a_tool(const Json& call, const CallRules& rules) {
  return call["name"].is_string() && rules.names.contains(call["name"].as_string());
}

}  // namespace

CallParser::CallParser(const CallRules& rules)
    : rules_(&rules),
      state_(rules.syntax->is_bare() ? State::kGap : State::kText),
      opening_(rules.syntax->open, " \t\r\n") {}

void CallParser::push(std::string_view text, OutputPieces& pieces) {
  for (const char byte : text) feed(byte, pieces);
}

void CallParser::finish(OutputPieces& pieces) {
  const std::string held = tag_ + gap_ + object_ + opening_.take();
  const bool only_frames = tag_.empty() && (state_ == State::kGap || state_ == State::kClosing);
  if (!follows_call_ || !(only_frames || std::ranges::all_of(held, is_json_space))) add_content(held, pieces);
}

void CallParser::feed(char byte, OutputPieces& pieces) {
  switch (state_) {
    case State::kText: return feed_text(byte, pieces);
    case State::kGap: return feed_gap(byte, pieces);
    case State::kClosing: return feed_closing(byte, pieces);
    case State::kHead: return feed_head(byte, pieces);
    case State::kArguments: return feed_arguments(byte, pieces);
    case State::kTail: return feed_tail(byte, pieces);
  }
}

void CallParser::feed_text(char byte, OutputPieces& pieces) {
  std::string passed;
  const bool found = opening_.push(byte, passed);
  add_content(passed, pieces);
  if (!found) return;
  tag_ = opening_.take();
  tagged_ = true;
  state_ = State::kGap;
}

// Calls may also come as a list, or with semicolons between them.
void CallParser::feed_gap(char byte, OutputPieces& pieces) {
  const bool after_call = follows_call_ && tag_.empty();
  const std::string_view fillers = after_call ? ",;]}" : "[";
  if (is_json_space(byte) || fillers.find(byte) != std::string_view::npos) {
    gap_ += byte;
  } else if (byte == '{' && (rules_->parallel || !called_)) {
    scanner_ = {};
    seen_object_ = false;
    state_ = State::kHead;
    feed_head(byte, pieces);
  } else if (after_call && rules_->syntax->close.starts_with(byte)) {
    closing_matched_ = 0;
    state_ = State::kClosing;
    feed_closing(byte, pieces);
  } else {
    add_content(std::exchange(tag_, {}), pieces);
    feed_again(State::kText, byte, pieces);
  }
}

void CallParser::feed_closing(char byte, OutputPieces& pieces) {
  const std::string_view tag = rules_->syntax->close;
  if (byte != tag[closing_matched_]) return feed_again(State::kText, byte, pieces);
  gap_ += byte;
  if (++closing_matched_ < tag.size()) return;
  gap_.clear();
  state_ = State::kText;
}

void CallParser::feed_head(char byte, OutputPieces& pieces) {
  const bool opens_member = byte == '{' && scanner_.depth() == 1 && scanner_.awaits_value();
  if (!scanner_.push(byte) || (!tagged_ && object_.size() == kMaxUntaggedHeadBytes)) {
    give_up(pieces);
    return feed(byte, pieces);
  }
  object_ += byte;
  if (opens_member && !std::exchange(seen_object_, true) && announce_from_head(pieces)) {
    state_ = State::kArguments;
  } else if (scanner_.depth() == 0) {
    state_ = State::kGap;
    if (!announce_whole(pieces)) give_up(pieces);
  }
}

void CallParser::feed_arguments(char byte, OutputPieces& pieces) {
  // Models write newlines into strings as they are, and mean the same as by an escape.
  if (scanner_.in_string() && static_cast<unsigned char>(byte) < 0x20) {
    const std::string quoted = Json(std::string(1, byte)).dump();
    return add_text(pieces, Kind::kArguments, std::string_view(quoted).substr(1, quoted.size() - 2));
  }
  if (!scanner_.push(byte)) return feed_again(State::kText, byte, pieces);
  add_text(pieces, Kind::kArguments, {&byte, 1});
  if (scanner_.depth() > 1) return;
  pieces.push_back({Kind::kCallEnd});
  state_ = State::kTail;
}

// A call stands even if its last brace is missing.
void CallParser::feed_tail(char byte, OutputPieces& pieces) {
  if (!scanner_.push(byte)) return feed_again(State::kGap, byte, pieces);
  gap_ += byte;
  if (scanner_.depth() > 0) return;
  gap_.clear();
  state_ = State::kGap;
}

/// The head ends with the brace of its first member that is an object. That is usually the arguments.
bool CallParser::announce_from_head(OutputPieces& pieces) {
  const Json call = parse_or_null(object_ + "}}");
  if (!names_a_tool(call, *rules_) || !arguments_of(call).is_object()) return false;
  announce(call["name"].as_string(), pieces);
  add_text(pieces, Kind::kArguments, "{");
  return true;
}

/// For arguments that come before the name, or as a string, or not at all.
bool CallParser::announce_whole(OutputPieces& pieces) {
  const Json call = parse_or_null(object_);
  Json arguments = arguments_of(call);
  if (!names_a_tool(call, *rules_)) return false;
  const auto says_nothing = [](const auto& member) {
    return member.first == "name" || member.second.is_null();
  };
  if (std::ranges::all_of(call.as_object(), says_nothing)) arguments = Json::Object{};
  if (arguments.is_string()) arguments = parse_or_null(arguments.as_string());
  if (!arguments.is_object()) return false;
  announce(call["name"].as_string(), pieces);
  pieces.push_back({Kind::kArguments, arguments.dump()});
  pieces.push_back({Kind::kCallEnd});
  return true;
}

void CallParser::announce(const std::string& name, OutputPieces& pieces) {
  pieces.push_back({Kind::kCall, name});
  tag_.clear();
  gap_.clear();
  object_.clear();
  follows_call_ = called_ = true;
}

void CallParser::add_content(std::string_view text, OutputPieces& pieces) {
  follows_call_ = follows_call_ && text.empty();
  add_text(pieces, Kind::kContent, text);
}

void CallParser::give_up(OutputPieces& pieces) {
  for (std::string* held : {&tag_, &gap_, &object_}) add_content(std::exchange(*held, {}), pieces);
  state_ = State::kText;
}

/// Reads the gap and `byte` in another state. The gap may hold the start of an opening tag.
void CallParser::feed_again(State state, char byte, OutputPieces& pieces) {
  state_ = state;
  push(std::exchange(gap_, {}) + byte, pieces);
}

}  // namespace baton

#include "engine/text/output/reasoning_parser.h"

namespace baton {

ReasoningStart reasoning_start(const ReasoningSyntax& syntax, std::string_view prompt_end,
                               std::string_view continued) {
  prompt_end = prompt_end.substr(0, prompt_end.find_last_not_of(" \r\n") + 1);
  if (prompt_end.ends_with(syntax.open)) return ReasoningStart::kInside;
  if (prompt_end.ends_with(syntax.close)) return ReasoningStart::kAfter;
  if (continued.empty()) return ReasoningStart::kBefore;
  const size_t opened = continued.rfind(syntax.open);
  const bool is_open =
      opened != std::string_view::npos && continued.find(syntax.close, opened) == std::string_view::npos;
  return is_open ? ReasoningStart::kInside : ReasoningStart::kAnswering;
}

ReasoningParser::ReasoningParser(const ReasoningSyntax& syntax, ReasoningStart start)
    : syntax_(&syntax),
      finder_(syntax.open, "\n"),
      has_reasoned_(start == ReasoningStart::kInside),
      follows_tag_(start == ReasoningStart::kInside || start == ReasoningStart::kAfter) {
  if (start == ReasoningStart::kAfter) enter(State::kAnswerOpening);
  if (start == ReasoningStart::kAnswering) enter(State::kAnswer);
}

ReasoningParser::Text ReasoningParser::push(std::string_view text) {
  Text parted;
  for (const char byte : text) feed(byte, parted);
  return parted;
}

ReasoningParser::Text ReasoningParser::finish() {
  Text parted;
  (has_reasoned_ && !is_past_block() ? parted.reasoning : parted.answer) = finder_.take();
  return parted;
}

void ReasoningParser::enter(State state) {
  state_ = state > State::kReasoning && syntax_->answer_open.empty() ? State::kRest : state;
  has_reasoned_ = has_reasoned_ || state == State::kReasoning;
  finder_ = {state == State::kReasoning       ? syntax_->close
             : state == State::kAnswerOpening ? syntax_->answer_open
                                              : syntax_->answer_close,
             "\n"};
}

void ReasoningParser::feed(char byte, Text& text) {
  if (follows_tag_ && byte == '\n') return;
  follows_tag_ = false;
  switch (state_) {
    // Some models repeat the tag with which the prompt ends.
    case State::kOpening: return expect(byte, State::kReasoning, without_opening(), text);
    case State::kReasoning:
      follows_tag_ = finder_.push(byte, text.reasoning);
      if (follows_tag_) enter(State::kAnswerOpening);
      return;
    case State::kAnswerOpening: return expect(byte, State::kAnswer, State::kAnswer, text);
    case State::kAnswer:
      follows_tag_ = finder_.push(byte, text.answer);
      if (follows_tag_) enter(State::kRest);
      return;
    case State::kRest: text.answer += byte;
  }
}

/// For a tag that counts only if it comes at once.
void ReasoningParser::expect(char byte, State if_found, State otherwise, Text& text) {
  std::string passed;
  follows_tag_ = finder_.push(byte, passed);
  if (follows_tag_) return enter(if_found);
  if (passed.empty()) return;
  passed += finder_.take();
  enter(otherwise);
  for (const char again : passed) feed(again, text);
}

}  // namespace baton

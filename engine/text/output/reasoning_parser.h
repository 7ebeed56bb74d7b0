// Parts a block of reasoning from the answer that follows it.
#pragma once

#include <string>
#include <string_view>

#include "engine/text/output/pieces.h"
#include "engine/text/output/syntax.h"

namespace baton {

/// Where the prompt leaves off.
enum class ReasoningStart {
  kBefore,     // the output may open a block, at its very start
  kInside,     // a block is open
  kAfter,      // a block has just been closed
  kAnswering,  // the answer has begun
};

/// `prompt_end` is the end of the prompt's text, and `continued` the text of the message that the output
/// continues, if any. A tag elsewhere in a conversation does not count.
ReasoningStart reasoning_start(const ReasoningSyntax& syntax, std::string_view prompt_end,
                               std::string_view continued);

/// Drops the tags and the newlines beside them, and nothing else.
class ReasoningParser {
 public:
  struct Text {
    std::string reasoning, answer;
  };

  /// `syntax` must outlive this.
  ReasoningParser(const ReasoningSyntax& syntax, ReasoningStart start);

  Text push(std::string_view text);
  /// Returns what was held back.
  Text finish();

  bool has_reasoned() const { return has_reasoned_; }
  /// Whether no more reasoning can come.
  bool is_past_block() const { return state_ > State::kReasoning; }

 private:
  enum class State { kOpening, kReasoning, kAnswerOpening, kAnswer, kRest };

  void enter(State state);
  void feed(char byte, Text& text);
  void expect(char byte, State if_found, State otherwise, Text& text);
  State without_opening() const { return has_reasoned_ ? State::kReasoning : State::kAnswerOpening; }

  const ReasoningSyntax* syntax_;
  State state_ = State::kOpening;
  TagFinder finder_;  // of the tag that ends the state
  bool has_reasoned_;
  bool follows_tag_;
};

}  // namespace baton

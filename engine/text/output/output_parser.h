// The last stages of the text pipeline: reasoning, then tool calls.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "comm/step.h"
#include "engine/text/output/call_parser.h"
#include "engine/text/output/reasoning_parser.h"
#include "engine/text/tokenizer.h"

namespace baton {

/// What to look for in a request's output.
struct OutputForm {
  const ReasoningSyntax* reasoning = nullptr;
  ReasoningStart start = ReasoningStart::kBefore;
  bool hides_reasoning = false;
  std::optional<CallRules> calls;

  /// The tags that are special tokens, for TextOptions::kept_tokens.
  std::vector<Token> special_tags(const Tokenizer& tokenizer) const;
};

/// One choice's. However the text is cut, its pieces joined are the same. A piece is valid UTF-8 if the text
/// is.
class OutputParser {
 public:
  /// `form` must outlive this.
  explicit OutputParser(const OutputForm& form);

  /// Returns what is now certain. With the `last` text, that is all.
  OutputPieces push(std::string_view text, bool last);
  /// Counts the next tokens towards `reasoning_tokens`.
  void count(std::span<const ScoredToken> tokens, const Tokenizer& tokenizer);

  /// Those of the block, with its tags.
  size_t reasoning_tokens() const { return counter_ && counter_->has_reasoned() ? counted_ : 0; }
  bool has_whole_call() const { return has_whole_call_; }

 private:
  void pass_on(const ReasoningParser::Text& text, OutputPieces& pieces);

  bool hides_reasoning_;
  std::optional<ReasoningParser> reasoning_;
  std::optional<CallParser> calls_;
  std::optional<ReasoningParser> counter_;  // reads the tokens, since text is not cut where they are
  size_t counted_ = 0;
  bool has_whole_call_ = false;
};

}  // namespace baton

#include "engine/text/output/output_parser.h"

namespace baton {

std::vector<Token> OutputForm::special_tags(const Tokenizer& tokenizer) const {
  std::vector<std::string_view> tags;
  if (reasoning) tags = {reasoning->open, reasoning->close, reasoning->answer_open, reasoning->answer_close};
  if (calls) tags.insert(tags.end(), {calls->syntax->open, calls->syntax->close});
  std::vector<Token> tokens;
  for (const std::string_view tag : tags) {
    if (const auto token = tokenizer.find(tag); token && tokenizer.is_special(*token))
      tokens.push_back(*token);
  }
  return tokens;
}

OutputParser::OutputParser(const OutputForm& form) : hides_reasoning_(form.hides_reasoning) {
  if (form.reasoning) counter_ = reasoning_.emplace(*form.reasoning, form.start);
  if (form.calls) calls_.emplace(*form.calls);
}

OutputPieces OutputParser::push(std::string_view text, bool last) {
  OutputPieces pieces;
  pass_on(reasoning_ ? reasoning_->push(text) : ReasoningParser::Text{.answer = std::string(text)}, pieces);
  if (last && reasoning_) pass_on(reasoning_->finish(), pieces);
  if (last && calls_) calls_->finish(pieces);
  for (const OutputPiece& piece : pieces) has_whole_call_ |= piece.kind == OutputPiece::Kind::kCallEnd;
  return pieces;
}

void OutputParser::count(std::span<const ScoredToken> tokens, const Tokenizer& tokenizer) {
  for (const ScoredToken& scored : tokens) {
    if (!counter_ || counter_->is_past_block()) return;
    counter_->push(tokenizer.bytes(scored.token));
    ++counted_;
  }
}

void OutputParser::pass_on(const ReasoningParser::Text& text, OutputPieces& pieces) {
  if (!hides_reasoning_) add_text(pieces, OutputPiece::Kind::kReasoning, text.reasoning);
  calls_ ? calls_->push(text.answer, pieces) : add_text(pieces, OutputPiece::Kind::kContent, text.answer);
}

}  // namespace baton

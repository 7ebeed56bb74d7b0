// The tokenizer's decoder, run a token at a time.
#pragma once

#include <span>
#include <vector>

#include "engine/text/draft.h"
#include "engine/text/text_options.h"
#include "engine/text/tokenizer.h"
#include "engine/text/utf8_assembler.h"

namespace baton {

class Detokenizer {
 public:
  /// Of `prompt` it matters only whether it has a token that is not skipped: then the text has begun.
  Detokenizer(Tokenizer tokenizer, const TextOptions& options, std::span<const Token> prompt);

  Draft push(Token token);
  Draft finish();

 private:
  bool is_shown(Token token) const;
  Draft assemble(std::string_view bytes, bool is_fallback_byte);
  Draft strip_start(Draft draft);

  Tokenizer tokenizer_;
  bool skips_special_;
  std::vector<Token> kept_tokens_;
  bool joins_added_;  // an added token right after another is written as it is, with no space put before it
  bool has_begun_;
  bool follows_added_ = false;
  Utf8Assembler utf8_;
  int to_strip_, settled_to_strip_;
};

}  // namespace baton

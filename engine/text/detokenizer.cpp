#include "engine/text/detokenizer.h"

#include <algorithm>
#include <utility>

#include "engine/text/tokenizer/parts.h"

namespace baton {

Detokenizer::Detokenizer(Tokenizer tokenizer, const TextOptions& options, std::span<const Token> prompt)
    : tokenizer_(std::move(tokenizer)),
      skips_special_(options.skip_special_tokens),
      kept_tokens_(options.kept_tokens),
      joins_added_(!options.skip_special_tokens && !options.spaces_between_special_tokens),
      has_begun_(std::ranges::any_of(prompt, [this](Token token) { return is_shown(token); })),
      utf8_(tokenizer_.parts_->decoder.replaces_each_byte),
      to_strip_(has_begun_ ? 0 : tokenizer_.parts_->decoder.strip_count),
      settled_to_strip_(to_strip_) {}

bool Detokenizer::is_shown(Token token) const {
  const auto traits = tokenizer_.parts_->traits(token);
  return traits.in_use &&
         !(skips_special_ && traits.is_special && std::ranges::count(kept_tokens_, token) == 0);
}

Draft Detokenizer::push(Token token) {
  const tok::Parts& parts = *tokenizer_.parts_;
  const auto traits = parts.traits(token);
  const bool followed_added = std::exchange(follows_added_, traits.is_added);
  if (!is_shown(token)) return {.settles = false};
  if (!std::exchange(has_begun_, true)) {
    const tok::Decoder::Meaning first = parts.decoder.meaning(parts.decoder_input(token), true);
    return assemble(first.bytes, first.is_fallback_byte);
  }
  if (joins_added_ && followed_added && traits.is_added) return assemble(tokenizer_.spelling(token), false);
  return assemble(parts.bytes[token], traits.is_fallback_byte);
}

Draft Detokenizer::finish() { return strip_start(utf8_.finish()); }

Draft Detokenizer::assemble(std::string_view bytes, bool is_fallback_byte) {
  return strip_start(is_fallback_byte ? utf8_.push_fallback_byte(bytes[0]) : utf8_.push(bytes));
}

Draft Detokenizer::strip_start(Draft draft) {
  if (draft.revokes) to_strip_ = settled_to_strip_;
  std::string_view kept = draft.text;
  to_strip_ = tok::strip_start(kept, tokenizer_.parts_->decoder.stripped, to_strip_);
  draft.text.erase(0, draft.text.size() - kept.size());
  if (draft.settles) settled_to_strip_ = to_strip_;
  return draft;
}

}  // namespace baton

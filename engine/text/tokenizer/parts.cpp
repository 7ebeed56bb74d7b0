#include "engine/text/tokenizer/parts.h"

namespace baton::tok {

Parts::Parts(Definition definition) : Definition(std::move(definition)) {
  for (const auto& [id, token] : added.by_id()) {
    (token.normalized ? normalized_finder : raw_finder).add(decoder_input(id), id, token);
  }
  traits_.resize(added.total_size(model.vocabulary()));
  for (Token id = 0; id < std::ssize(traits_); ++id) {
    const AddedToken* token = added.find(id);
    const std::string spelling = decoder_input(id);
    const Decoder::Meaning meaning = spelling.empty() ? Decoder::Meaning{} : decoder.meaning(spelling, false);
    bytes.push_back(meaning.bytes);
    traits_[id] = {.in_use = !spelling.empty(),
                   .is_added = token != nullptr,
                   .is_special = token != nullptr && token->special,
                   .is_fallback_byte = meaning.is_fallback_byte};
  }
  bytes.shrink_to_fit();
}

std::string Parts::decoder_input(Token id) const {
  const AddedToken* token = added.find(id);
  if (token == nullptr) return silent.contains(id) ? "" : std::string(model.vocabulary().spelling(id));
  return token->normalized ? normalizer.apply(token->content, true).text : token->content;
}

}  // namespace baton::tok

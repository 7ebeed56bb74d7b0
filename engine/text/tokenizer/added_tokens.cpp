#include "engine/text/tokenizer/added_tokens.h"

#include <algorithm>

#include "common/log.h"
#include "engine/text/tokenizer/components.h"
#include "engine/text/tokenizer/unicode.h"

namespace baton::tok {
namespace {

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word_character(last_character(text.substr(0, begin)).code)) ||
         (end < text.size() && is_word_character(first_character(text.substr(end)).code));
}

}  // namespace

AddedToken AddedToken::from_json(const Json& json, bool special) {
  special = flag(json, "special", special);
  return {.content = json["content"].as_string("content"),
          .special = special,
          .normalized = flag(json, "normalized", !special),
          .lstrip = flag(json, "lstrip"),
          .rstrip = flag(json, "rstrip"),
          .single_word = flag(json, "single_word"),
          .declared_id = json["id"].is_null() ? std::nullopt : std::optional(json["id"].as_int("id"))};
}

void AddedTokens::add(AddedToken token, const Vocabulary& vocabulary) {
  if (token.content.empty()) return;
  Token id = find(token.content).value_or(vocabulary.find(token.content).value_or(total_size(vocabulary)));
  if (ids_ == Ids::kDeclared && token.declared_id) {
    const int limit = vocabulary.size() + (1 << 20);  // every id that is skipped costs memory
    if (*token.declared_id < 0 || *token.declared_id >= limit) {
      reject("the id of {} must be from 0 to {}, not {}", Json(token.content).dump(), limit - 1,
             *token.declared_id);
    }
    id = static_cast<Token>(*token.declared_id);
  } else if (token.declared_id.value_or(id) != id) {
    log::warning("added token {} is declared with id {}, but its place in the vocabulary gives it {}",
                 Json(token.content).dump(), *token.declared_id, id);
  }
  token.declared_id = id;
  by_content_[token.content] = id;
  AddedToken& kept = by_id_[id];
  token.special |= kept.special;
  kept = std::move(token);
}

const AddedToken* AddedTokens::find(Token id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : &found->second;
}

std::optional<Token> AddedTokens::find(std::string_view content) const {
  const auto found = by_content_.find(content);
  return found == by_content_.end() ? std::nullopt : std::optional(found->second);
}

int AddedTokens::total_size(const Vocabulary& vocabulary) const {
  return std::max(vocabulary.size(), by_id_.empty() ? 0 : by_id_.rbegin()->first + 1);
}

void AddedTokenFinder::add(std::string_view text, Token id, const AddedToken& token) {
  if (text.empty()) return;
  first_bytes_.set(static_cast<unsigned char>(text[0]));
  uint32_t node = 0;
  for (const unsigned char byte : text) {
    node = children_.try_emplace(uint64_t{node} << 8 | byte, children_.size() + 1).first->second;
  }
  entries_.try_emplace(node, Entry{id, text.size(), token.lstrip, token.rstrip, token.single_word});
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_at(std::string_view text) const {
  if (!first_bytes_[static_cast<unsigned char>(text[0])]) return nullptr;
  const Entry* longest = nullptr;
  uint32_t node = 0;
  for (const unsigned char byte : text) {
    const auto child = children_.find(uint64_t{node} << 8 | byte);
    if (child == children_.end()) break;
    node = child->second;
    if (const auto entry = entries_.find(node); entry != entries_.end()) longest = &entry->second;
  }
  return longest;
}

void AddedTokenFinder::split(Piece piece, std::vector<Token>& ids, const PieceSink& between) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  size_t space_end = 0;  // of the last run that was stripped, so that no run is walked twice
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = longest_at(text.substr(at));
    size_t begin = at;
    at += entry == nullptr ? 1 : entry->length;
    if (entry == nullptr || (entry->single_word && touches_word(text, begin, at))) continue;
    if (entry->lstrip && begin > done) begin -= trailing_space(text.substr(done, begin - done));
    if (entry->rstrip && space_end < at) space_end = at + leading_space(text.substr(at));
    if (begin > done) between(piece.part(done, begin));
    ids.push_back(entry->id);
    done = entry->rstrip ? space_end : at;
  }
  if (done < text.size()) between(piece.part(done, text.size()));
}

}  // namespace baton::tok

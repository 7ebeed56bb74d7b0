// Tokens that are looked for in the text as they are, before the model sees what lies between them.
#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/json.h"
#include "engine/text/tokenizer/pre_tokenizer.h"
#include "engine/text/tokenizer/vocabulary.h"

namespace baton::tok {

struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = false;              // looked for after the normalizer has run, not before
  bool lstrip = false, rstrip = false;  // takes the white space beside it
  bool single_word = false;             // does not count next to a letter or digit
  std::optional<int64_t> declared_id;

  /// `special` is for a token that does not say.
  static AddedToken from_json(const Json& json, bool special = false);
};

class AddedTokens {
 public:
  /// With kByPlace, as in `tokenizers`, a token has the id of its spelling, if there is one, and otherwise
  /// the next after all others. With kDeclared that holds only for a token that declares none.
  enum class Ids { kByPlace, kDeclared };
  AddedTokens() = default;
  explicit AddedTokens(Ids ids) : ids_(ids) {}

  /// A token that is added again takes the new options, but stays special. Throws InputError for a bad id.
  void add(AddedToken token, const Vocabulary& vocabulary);

  const std::map<Token, AddedToken>& by_id() const { return by_id_; }
  const AddedToken* find(Token id) const;
  std::optional<Token> find(std::string_view content) const;
  /// One more than the highest id, the vocabulary's included.
  int total_size(const Vocabulary& vocabulary) const;

 private:
  Ids ids_ = Ids::kByPlace;
  std::map<Token, AddedToken> by_id_;
  std::map<std::string, Token, std::less<>> by_content_;
};

/// Finds added tokens in text: the leftmost, and of those the longest.
class AddedTokenFinder {
 public:
  /// `text` is what to look for, which for a normalized token is not its content.
  void add(std::string_view text, Token id, const AddedToken& token);

  /// Appends each token to `ids` and gives `between` each stretch of other text, in their order.
  void split(Piece piece, std::vector<Token>& ids, const PieceSink& between) const;

 private:
  struct Entry {
    Token id;
    size_t length;
    bool lstrip, rstrip, single_word;
  };
  const Entry* longest_at(std::string_view text) const;

  // A trie whose root is node 0.
  std::unordered_map<uint64_t, uint32_t> children_;  // by node * 256 + byte
  std::unordered_map<uint32_t, Entry> entries_;
  std::bitset<256> first_bytes_;
};

}  // namespace baton::tok

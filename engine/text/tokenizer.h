// Text to token ids and back, as a checkpoint's tokenizer.json or tokenizer.model defines it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/ids.h"
#include "common/json.h"

namespace baton {

namespace tok {
struct Definition;
struct Parts;
}  // namespace tok

/// Immutable, cheap to copy, and safe to use from any number of threads.
class Tokenizer {
 public:
  static bool is_in(const std::filesystem::path& folder);
  /// Reads tokenizer.json, or else SentencePiece's tokenizer.model, and the files beside it that add tokens.
  /// Throws InputError naming the file and what is wrong or unsupported in it.
  static Tokenizer from_folder(const std::filesystem::path& folder);
  /// From the parsed tokenizer.json and tokenizer_config.json (which may be null).
  static Tokenizer from_json(const Json& tokenizer, const Json& config);
  /// From what the reader of a file format has filled in.
  explicit Tokenizer(tok::Definition definition);

  /// One more than the highest id.
  int size() const;

  /// `add_special_tokens` applies the post-processor (BOS and the like). Throws InputError on invalid UTF-8.
  std::vector<Token> encode(std::string_view text, bool add_special_tokens) const;
  /// `ids` with the special tokens around them that `encode` would add.
  std::vector<Token> framed(std::vector<Token> ids) const;
  /// Valid UTF-8, equal to the reference's decoding. An id without text adds none.
  std::string decode(std::span<const Token> ids, bool skip_special_tokens) const;

  /// The bytes that a token stands for in the middle of a text. They may be part of a character.
  std::string_view bytes(Token id) const;
  /// The token as the vocabulary spells it, such as "Ġred".
  std::string_view spelling(Token id) const;
  std::optional<Token> find(std::string_view spelling) const;
  bool is_special(Token id) const;

  /// An object of strings for chat templates: bos_token, eos_token, pad_token and so on, where declared.
  const Json& special_tokens() const;
  /// tokenizer_config.json, or null.
  const Json& config() const;

 private:
  friend class Detokenizer;
  std::shared_ptr<const tok::Parts> parts_;
};

}  // namespace baton

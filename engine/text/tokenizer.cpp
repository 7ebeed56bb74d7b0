#include "engine/text/tokenizer.h"

#include <malloc.h>

#include "common/files.h"
#include "common/utf8.h"
#include "engine/text/detokenizer.h"
#include "engine/text/tokenizer/components.h"
#include "engine/text/tokenizer/parts.h"
#include "engine/text/tokenizer/unicode.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJsonFile = "tokenizer.json", kSentencePieceFile = "tokenizer.model";

Json parse_if_present(const fs::path& file) { return fs::exists(file) ? Json::parse_file(file) : Json(); }

struct ConfigFiles {
  Json own;           // tokenizer_config.json
  Json merged;        // with special_tokens_map.json
  std::string place;  // for messages
};

// Checkpoints from before added_tokens_decoder keep their special tokens in a file of their own, which wins.
ConfigFiles read_config_files(const fs::path& folder) {
  const fs::path file = folder / "tokenizer_config.json", older_file = folder / "special_tokens_map.json";
  ConfigFiles config{.own = parse_if_present(file), .place = file.string()};
  config.merged = config.own;
  if (const Json older = config.own["added_tokens_decoder"].is_null() ? parse_if_present(older_file) : Json();
      !older.is_null()) {
    for (const auto& [key, value] : older.as_object(older_file.string())) config.merged.set(key, value);
    config.place += " with special_tokens_map.json";
  }
  return config;
}

tok::Definition read_json_definition(const fs::path& folder, const ConfigFiles& config) {
  const fs::path file = folder / kJsonFile;
  const Json json = Json::parse_file(file);
  tok::Definition definition = tok::reading(file.string(), [&] { return tok::read_tokenizer_json(json); });
  tok::reading(config.place, [&] { tok::apply_tokenizer_config(config.merged, definition); });
  return definition;
}

tok::Definition read_sentencepiece_definition(const fs::path& folder, const ConfigFiles& config) {
  const fs::path file = folder / kSentencePieceFile, added_file = folder / "added_tokens.json";
  const std::string bytes = read_text_file(file);
  const Json added = parse_if_present(added_file);
  const tok::LeadingMark mark =
      tok::reading(config.place, [&] { return tok::read_leading_mark(config.merged); });
  tok::Definition definition =
      tok::reading(file.string(), [&] { return tok::read_sentencepiece_model(bytes, mark); });
  tok::reading(added_file.string(), [&] { tok::apply_added_tokens(added, config.merged, definition); });
  tok::reading(config.place, [&] { tok::apply_sentencepiece_config(config.merged, definition); });
  return definition;
}

}  // namespace

Tokenizer::Tokenizer(tok::Definition definition)
    : parts_(std::make_shared<const tok::Parts>(std::move(definition))) {}

bool Tokenizer::is_in(const fs::path& folder) {
  return fs::exists(folder / kJsonFile) || fs::exists(folder / kSentencePieceFile);
}

Tokenizer Tokenizer::from_folder(const fs::path& folder) {
  if (!is_in(folder))
    reject("there is no {}, and no {} beside it", (folder / kJsonFile).string(), kSentencePieceFile);
  const ConfigFiles config = read_config_files(folder);
  tok::Definition definition = fs::exists(folder / kJsonFile) ? read_json_definition(folder, config)
                                                              : read_sentencepiece_definition(folder, config);
  definition.config = config.own;
  Tokenizer tokenizer(std::move(definition));
#ifdef __GLIBC__
  malloc_trim(0);  // the parsed file was many times the size of what stays, in small blocks
#endif
  return tokenizer;
}

Tokenizer Tokenizer::from_json(const Json& tokenizer, const Json& config) {
  tok::Definition definition = tok::read_tokenizer_json(tokenizer);
  tok::apply_tokenizer_config(config, definition);
  definition.config = config;
  return Tokenizer(std::move(definition));
}

int Tokenizer::size() const { return parts_->bytes.size(); }

std::vector<Token> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (const size_t valid = valid_utf8_length(text); valid < text.size()) {
    reject("the text is not valid UTF-8 at byte {}", valid);
  }
  const tok::Parts& parts = *parts_;
  std::vector<Token> ids;
  tok::Bpe::Scratch scratch;
  const tok::PieceSink merge = [&](tok::Piece word) { parts.model.encode(word.text, scratch, ids); };
  const tok::PieceSink split = [&](tok::Piece piece) {
    if (parts.segmenter) return parts.segmenter(piece, ids);
    parts.pre_tokenizer.split(piece, merge);
  };
  const tok::PieceSink normalize = [&](tok::Piece piece) {
    const tok::Normalized normal = parts.normalizer.apply(piece.text, piece.at_start);
    parts.normalized_finder.split({normal.text, normal.at_start}, ids, split);
  };
  parts.raw_finder.split({text, true}, ids, normalize);
  return add_special_tokens ? framed(std::move(ids)) : std::move(ids);
}

std::vector<Token> Tokenizer::framed(std::vector<Token> ids) const {
  const auto& [before, after] = parts_->frame;
  ids.insert(ids.begin(), before.begin(), before.end());
  ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const Token> ids, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, {.skip_special_tokens = skip_special_tokens}, {});
  std::string text;
  size_t settled = 0;
  const auto append = [&](const Draft& draft) {
    if (draft.revokes) text.resize(settled);
    text += draft.text;
    if (draft.settles) settled = text.size();
  };
  for (const Token id : ids) append(detokenizer.push(id));
  append(detokenizer.finish());
  return text;
}

std::string_view Tokenizer::bytes(Token id) const { return parts_->bytes[id]; }

std::string_view Tokenizer::spelling(Token id) const {
  return parts_->traits(id).is_added ? parts_->added.find(id)->content
                                     : parts_->model.vocabulary().spelling(id);
}

std::optional<Token> Tokenizer::find(std::string_view spelling) const {
  const std::optional<Token> added = parts_->added.find(spelling);
  return added ? added : parts_->model.vocabulary().find(spelling);
}

bool Tokenizer::is_special(Token id) const { return parts_->traits(id).is_special; }

const Json& Tokenizer::special_tokens() const { return parts_->special_tokens; }

const Json& Tokenizer::config() const { return parts_->config; }

}  // namespace baton

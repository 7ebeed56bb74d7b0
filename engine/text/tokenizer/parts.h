// A tokenizer's parts: what the reader of a file format fills in, and the tables made from that.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "common/json.h"
#include "engine/text/tokenizer/added_tokens.h"
#include "engine/text/tokenizer/bpe.h"
#include "engine/text/tokenizer/decoder.h"
#include "engine/text/tokenizer/normalizer.h"
#include "engine/text/tokenizer/pre_tokenizer.h"

namespace baton::tok {

/// The post-processor: what is put around a text's ids when special tokens are asked for.
struct Frame {
  std::vector<Token> before, after;
};

/// Appends the ids of a stretch of text that holds no added token.
using Segmenter = std::function<void(Piece, std::vector<Token>&)>;

struct Definition {
  Bpe model;
  AddedTokens added;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Frame frame;
  Decoder decoder;
  Json special_tokens = Json::Object{};
  Json config;
  Segmenter segmenter;     // if set, it takes the place of the normalizer, the pre-tokenizer and the merges
  std::set<Token> silent;  // these have no text, unless they are added tokens
};

/// Throws InputError naming the component.
Definition read_tokenizer_json(const Json& json);

/// Adds the tokens that tokenizer_config.json declares, and their roles. Throws InputError naming the key.
void apply_tokenizer_config(const Json& config, Definition& definition);

/// Which stretches between added tokens begin with a space mark, if the SentencePiece model puts one at all.
enum class LeadingMark { kEachStretch, kFirstStretch, kNever };
LeadingMark read_leading_mark(const Json& config);

/// For tokenizer.model, these three in turn. Each throws InputError.
Definition read_sentencepiece_model(std::string_view bytes, LeadingMark leading_mark);
/// `ids` is added_tokens.json, or null.
void apply_added_tokens(const Json& ids, const Json& config, Definition& definition);
/// As apply_tokenizer_config, with the model's own roles where `config` names none, and with BOS and EOS.
void apply_sentencepiece_config(Json config, Definition& definition);

struct Parts : Definition {
  explicit Parts(Definition definition);

  /// The spelling that the decoder is given. Empty for an id that is not in use.
  std::string decoder_input(Token id) const;

  AddedTokenFinder raw_finder, normalized_finder;

  struct Traits {
    bool in_use : 1, is_added : 1, is_special : 1, is_fallback_byte : 1;
  };
  /// All false for an id that is out of range.
  Traits traits(Token id) const { return id >= 0 && id < bytes.size() ? traits_[id] : Traits{}; }
  TokenStrings bytes;  // in the middle of a text

 private:
  std::vector<Traits> traits_;
};

}  // namespace baton::tok

// Reads tokenizer.model, the format of SentencePiece. Its library cuts text into pieces. Decoding is ours,
// since it must go a token at a time.
#include <sentencepiece_processor.h>

#include <limits>
#include <memory>

#include "engine/text/tokenizer/byte_alphabet.h"
#include "engine/text/tokenizer/components.h"
#include "engine/text/tokenizer/parts.h"
#include "engine/text/tokenizer/pattern.h"

namespace baton::tok {
namespace {

using Processor = std::shared_ptr<const sentencepiece::SentencePieceProcessor>;

constexpr std::string_view kSpaceMark = "▁";
constexpr size_t kMaxStretchBytes = size_t{4} << 20;  // the library takes about 100 bytes for each
// Protocol buffers that are joined merge. This one is normalizer_spec { add_dummy_prefix: false }.
constexpr std::string_view kNoLeadingMark("\x1a\x02\x18\x00", 4);

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

/// A file that is cut between two fields still parses. The pieces (1) come first, then trainer_spec (2), then
/// normalizer_spec (3).
bool reaches_normalizer(std::string_view bytes) {
  while (true) {
    const std::optional<uint64_t> tag = take_varint(bytes), length = take_varint(bytes);
    if (!tag || !length || *length > bytes.size()) return false;
    if (*tag >> 3 == 3) return true;
    bytes.remove_prefix(*length);
  }
}

Processor load(std::string_view bytes) {
  auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!reaches_normalizer(bytes) || !processor->LoadFromSerializedProto(bytes).ok()) {
    reject("it is cut off, or it is no SentencePiece model");
  }
  return processor;
}

Segmenter segmenter(Processor first, Processor later) {
  return [first = std::move(first), later = std::move(later)](Piece piece, std::vector<Token>& ids) {
    if (piece.text.size() > kMaxStretchBytes) {
      reject("the text has {} bytes; a SentencePiece tokenizer takes at most {}", piece.text.size(),
             kMaxStretchBytes);
    }
    std::vector<int> found;
    if (const auto status = (piece.at_start ? first : later)->Encode(piece.text, &found); !status.ok()) {
      reject("the text cannot be tokenized: {}", status.message());
    }
    ids.insert(ids.end(), found.begin(), found.end());
  };
}

/// The library does not show its options, so it is asked what it does with spaces at the start of a text.
Decoder decoder(const Processor& model) {
  const int mark = model->PieceToId(kSpaceMark);
  const bool drops_one = model->DecodeIds({mark}).empty(), drops_all = model->DecodeIds({mark, mark}).empty();
  const auto read = [model, drops_one, marks = Pattern::literal(std::string(kSpaceMark))](
                        std::string_view spelling, bool is_first) {
    const int id = model->PieceToId(spelling);
    if (model->IsUnknown(id) || model->IsControl(id)) return std::string(spelling);  // an added token
    if (const auto byte = model->IsByte(id) ? spelled_fallback_byte(spelling) : std::nullopt)
      return std::string(1, *byte);
    if (is_first && drops_one) strip_start(spelling, kSpaceMark, 1);
    return marks.replace_all(spelling, " ");
  };
  return {.steps = {read},
          .stripped = " ",
          .strip_count = drops_all ? std::numeric_limits<int>::max() : 0,
          .replaces_each_byte = true};
}

}  // namespace

Definition read_sentencepiece_model(std::string_view bytes, LeadingMark leading_mark) {
  const Processor own = load(bytes);
  const Processor later =
      leading_mark == LeadingMark::kEachStretch ? own : load(std::string(bytes).append(kNoLeadingMark));
  const Processor& first = leading_mark == LeadingMark::kNever ? later : own;

  std::vector<std::string_view> spellings(own->GetPieceSize());
  for (int id = 0; id < std::ssize(spellings); ++id) spellings[id] = own->IdToPiece(id);
  Definition definition{.model = Bpe(Vocabulary(spellings), {}, {}),
                        .added = AddedTokens(AddedTokens::Ids::kDeclared),
                        .decoder = decoder(first),
                        .segmenter = segmenter(first, later)};
  for (int id = 0; id < std::ssize(spellings); ++id) {
    if (own->IsControl(id)) definition.silent.insert(id);
  }
  for (const auto& [role, id] : {std::pair{"bos_token", own->bos_id()},
                                 {"eos_token", own->eos_id()},
                                 {"unk_token", own->unk_id()},
                                 {"pad_token", own->pad_id()}}) {
    if (id >= 0) definition.special_tokens.set(role, spellings[id]);
  }
  return definition;
}

}  // namespace baton::tok

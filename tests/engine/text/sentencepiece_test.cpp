// tokenizer.model against SentencePiece and transformers. make_sentencepiece.py describes the cases.
#include <gmock/gmock.h>

#include "common/files.h"
#include "common/utf8.h"
#include "engine/text/text_stream.h"
#include "tests/engine/text/tokenizer_cases.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using test::tokens_of;
using testing::AllOf;
using testing::HasSubstr;

const Json& cases() {
  static const Json expected = Json::parse_file(test::fixture("sentencepiece/expected.json"));
  return expected;
}

Tokenizer read_case(const std::string& name) {
  return Tokenizer::from_folder(test::fixture("sentencepiece/" + name));
}

std::string model_bytes(const std::string& name) {
  return read_text_file(test::fixture("sentencepiece/" + name + "/tokenizer.model"));
}

std::string refusal(const test::ScratchFolder& folder) {
  return test::rejection([&] { Tokenizer::from_folder(folder.path()); });
}

TEST(SentencePiece, GivesTheReferencesIds) {
  for (const auto& [name, expected] : cases().as_object()) {
    SCOPED_TRACE(name);
    const Tokenizer tokenizer = read_case(name);
    EXPECT_EQ(tokenizer.size(), expected["size"].as_int());
    for (const auto& [role, content] : expected["special_tokens"].as_object())
      EXPECT_EQ(tokenizer.special_tokens()[role], content) << role;
    for (const Json& encoding : expected["encodings"].as_array()) {
      const std::string& text = encoding.as_array()[0].as_string();
      EXPECT_EQ(tokenizer.encode(text, false), tokens_of(encoding.as_array()[1])) << text;
      EXPECT_EQ(tokenizer.encode(text, true), tokens_of(encoding.as_array()[2])) << text;
    }
  }
}

TEST(SentencePiece, StreamsTheReferencesTextInValidPieces) {
  for (const auto& [name, expected] : cases().as_object()) {
    const Tokenizer tokenizer = read_case(name);
    for (const Json& decoding : expected["decodings"].as_array()) {
      SCOPED_TRACE(name + decoding.dump());
      const std::vector<Token> ids = tokens_of(decoding.as_array()[0]);
      const bool skip = decoding.as_array()[1].as_bool();
      TextStream stream(tokenizer, {.skip_special_tokens = skip}, {});
      std::string streamed;
      for (const Token id : ids) {
        streamed += stream.push(id);
        EXPECT_EQ(valid_utf8_length(streamed), streamed.size());
      }
      EXPECT_EQ(streamed + stream.finish(), decoding.as_array()[2].as_string());
      EXPECT_EQ(tokenizer.decode(ids, skip), decoding.as_array()[2].as_string());
    }
  }
}

TEST(SentencePiece, AReplyKeepsItsLeadingSpaceAfterAPromptWithText) {
  const Tokenizer tokenizer = read_case("llama");
  const Token the = tokenizer.find("▁the").value();
  EXPECT_EQ(TextStream(tokenizer, {}, tokenizer.encode("One", true)).push(the), " the");
  EXPECT_EQ(TextStream(tokenizer, {}, tokenizer.encode("", true)).push(the), "the");
}

TEST(SentencePiece, AFileThatIsCutOffAnywhereIsNamed) {
  const test::ScratchFolder folder;
  const std::string whole = model_bytes("unigram");
  for (size_t size = 0; size < whole.size(); ++size) {
    folder.write("tokenizer.model", whole.substr(0, size));
    ASSERT_THAT(refusal(folder), HasSubstr("tokenizer.model: it is cut off")) << size;
  }
  folder.write("tokenizer.model", "IQ== 0\nIg== 1\n");  // tiktoken's format goes by the same name
  EXPECT_THAT(refusal(folder), HasSubstr("no SentencePiece model"));
}

TEST(SentencePiece, BadSettingsAreNamed) {
  const test::ScratchFolder folder;
  EXPECT_THAT(refusal(folder), AllOf(HasSubstr("tokenizer.json"), HasSubstr("tokenizer.model")));
  folder.write("tokenizer.model", model_bytes("llama"));
  folder.write("added_tokens.json", R"({"<far>": 4000000000})");
  EXPECT_THAT(refusal(folder), AllOf(HasSubstr("added_tokens.json"), HasSubstr("<far>")));
  folder.write("added_tokens.json", "{}");
  folder.write("tokenizer_config.json", R"({"add_bos_token": true, "bos_token": null})");
  EXPECT_THAT(refusal(folder), AllOf(HasSubstr("tokenizer_config.json"), HasSubstr("no bos_token")));
}

TEST(SentencePiece, AHugeTextIsRefused) {
  EXPECT_THAT(test::rejection([] { read_case("ernie").encode(std::string(5 << 20, 'a'), false); }),
              HasSubstr("takes at most 4194304"));
}

TEST(SentencePiece, GivesWayToATokenizerJson) {
  const test::ScratchFolder folder;
  folder.write("tokenizer.model", "never read");
  folder.write("tokenizer.json", test::family_json("gpt2").dump());
  EXPECT_EQ(Tokenizer::from_folder(folder.path()).size(), test::family_tokenizer("gpt2").size());
}

}  // namespace
}  // namespace baton

#include "engine/text/text_stream.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "common/utf8.h"
#include "engine/text/tokenizer/byte_alphabet.h"
#include "engine/text/tokenizer/unicode.h"
#include "tests/engine/text/tokenizer_cases.h"

namespace baton {
namespace {

using Pieces = std::vector<std::string>;
using testing::ElementsAre;

struct Streamed {
  Pieces events;  // one for each token that was pushed, then the rest
  std::optional<std::string> stopped_by;

  std::string text() const { return std::accumulate(events.begin(), events.end(), std::string()); }
};

struct Scene {
  TextOptions options;
  Pieces prompt;
  size_t min_tokens = 0;
};

Streamed stream_spellings(const Tokenizer& tokenizer, const Pieces& spellings, const Scene& scene = {}) {
  std::vector<Token> prompt;
  prompt.reserve(scene.prompt.size());
  for (const std::string& spelling : scene.prompt) prompt.push_back(tokenizer.find(spelling).value());
  TextStream stream(tokenizer, scene.options, prompt);
  Pieces events;
  for (size_t i = 0; i < spellings.size() && !stream.stopped_by(); ++i) {
    events.push_back(stream.push(tokenizer.find(spellings[i]).value(), i >= scene.min_tokens));
  }
  events.push_back(stream.finish());
  return {events, stream.stopped_by()};
}

// Through a byte-level tokenizer that has exactly these tokens.
Streamed stream_bytes(const Pieces& pieces, const Scene& scene = {}) {
  Pieces spellings;
  Json vocabulary = Json::Object{};
  for (const std::string& piece : pieces) {
    spellings.push_back(tok::spell_bytes(piece));
    vocabulary.set(spellings.back(), spellings.size());
  }
  const Json json = Json::Object{{"model", Json::Object{{"vocab", vocabulary}, {"merges", Json::Array{}}}},
                                 {"decoder", Json::Object{{"type", "ByteLevel"}}}};
  return stream_spellings(Tokenizer::from_json(json, nullptr), spellings, scene);
}

Streamed stream_pieces(const Pieces& spellings, const Scene& scene = {}) {
  static const Tokenizer tokenizer = test::family_tokenizer("llama2");
  return stream_spellings(tokenizer, spellings, scene);
}

Scene stopping_at(Pieces stops) { return {.options = {.stop = std::move(stops)}}; }

// Bit i of `cuts` ends a piece after byte i.
Pieces cut(std::string_view bytes, uint32_t cuts) {
  Pieces pieces(1);
  for (size_t i = 0; i < bytes.size(); ++i) {
    pieces.back() += bytes[i];
    if ((cuts >> i & 1) != 0 && i + 1 < bytes.size()) pieces.emplace_back();
  }
  return pieces;
}

void expect_whole_characters(const Streamed& streamed, std::string_view text) {
  EXPECT_EQ(streamed.text(), text);
  for (const std::string& event : streamed.events) EXPECT_EQ(valid_utf8_length(event), event.size());
}

TEST(TextStream, S01CharactersSurviveEveryCutOfTheirBytes) {
  const std::string_view text = "é€😀";
  for (uint32_t cuts = 0; cuts < 256; ++cuts) expect_whole_characters(stream_bytes(cut(text, cuts)), text);
  Pieces byte_tokens;
  for (const char byte : text) byte_tokens.push_back(tok::spell_fallback_byte(byte));
  expect_whole_characters(stream_pieces(byte_tokens), text);
}

TEST(TextStream, ACharacterLeavesWithItsLastByte) {
  EXPECT_THAT(stream_bytes({"a\xE2", "\x82", "\xAC\xF0\x9F"}).events, ElementsAre("a", "", "€", "\uFFFD"));
}

TEST(TextStream, S02AStopStringAcrossTokensIsNeverShown) {
  const Streamed stopped = stream_bytes({"go E", "N", "Ds on"}, stopping_at({"END"}));
  EXPECT_THAT(stopped.events, ElementsAre("go ", "", "", ""));
  EXPECT_EQ(stopped.stopped_by, "END");

  const Streamed cut_short = stream_bytes({"go E", "N"}, stopping_at({"END"}));
  EXPECT_THAT(cut_short.events, ElementsAre("go ", "", "EN"));
  EXPECT_EQ(cut_short.stopped_by, std::nullopt);
}

TEST(TextStream, HoldsBackOnlyWhatMayStillBecomeAStopString) {
  EXPECT_THAT(stream_bytes({"xaa", "a", "c", "aa"}, stopping_at({"aab"})).events,
              ElementsAre("x", "a", "aac", "", "aa"));
}

TEST(TextStream, HoldsNothingBackWhenTheStopStringIsIncluded) {
  const Scene scene{.options = {.stop = {"END"}, .include_stop_str_in_output = true}};
  EXPECT_THAT(stream_bytes({"go E", "N", "Ds on"}, scene).events, ElementsAre("go E", "N", "D", ""));
}

TEST(TextStream, AStopStringBeforeMinTokensIsText) {
  const Streamed streamed =
      stream_bytes({"xaba", "ba", "more"}, {.options = {.stop = {"aba"}}, .min_tokens = 1});
  EXPECT_EQ(streamed.text(), "xab");
  EXPECT_EQ(streamed.stopped_by, "aba");
}

// The plain definition: the shortest prefix that ends in a stop string, and the longest such string.
Streamed stop_by_search(const std::string& text, const Pieces& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      const std::string tail = text.substr(begin, end - begin);
      if (std::ranges::count(stops, tail) > 0) return {{text.substr(0, begin)}, tail};
    }
  }
  return {{text}, std::nullopt};
}

TEST(TextStream, StopsAtTheSamePlaceHoweverTheTextIsCut) {
  std::mt19937 random(7);
  const auto word = [&](size_t length) {
    std::string text;
    for (size_t i = 0; i < length; ++i) text += std::array{"a", "a", "b", "é", "è"}[random() % 5];
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::string text = word(15);
    const Pieces stops{word(2 + random() % 5), word(2 + random() % 5), word(4)};
    const Streamed expected = stop_by_search(text, stops);
    const Streamed streamed = stream_bytes(cut(text, random()), stopping_at(stops));
    expect_whole_characters(streamed, expected.text());
    ASSERT_EQ(streamed.stopped_by, expected.stopped_by) << "round " << round;
  }
}

TEST(TextStream, S03KeepsTheSpaceThatContinuesAPrompt) {
  EXPECT_THAT(stream_pieces({"▁red", "▁fox", "es"}, {.prompt = {"<s>", "▁One"}}).events,
              ElementsAre(" red", " fox", "es", ""));
}

TEST(TextStream, DropsTheFirstSpaceAfterAPromptWithoutText) {
  EXPECT_EQ(stream_pieces({"▁red", "▁fox"}, {.prompt = {"<s>"}}).text(), "red fox");
  EXPECT_EQ(stream_pieces({"▁red"}, {.options = {.skip_special_tokens = false}, .prompt = {"<s>"}}).text(),
            " red");
}

TEST(TextStream, AStopStringOfByteTokensEndsTheTextAtOnce) {
  const Streamed streamed = stream_pieces({"es", "<0x21>", "<0x0A>", "es"}, stopping_at({"\n"}));
  EXPECT_THAT(streamed.events, ElementsAre("es", "", "!", ""));
  EXPECT_EQ(streamed.stopped_by, "\n");
}

TEST(TextStream, ASpoiltRunOfByteTokensIsNoPartOfAStopString) {
  const Streamed streamed =
      stream_pieces({"es", "<0x0A>", "<0xFF>", "<0x0A>", "es"}, stopping_at({"s\n\n", "\ne"}));
  EXPECT_THAT(streamed.events, ElementsAre("e", "", "s\uFFFD\uFFFD", "\uFFFD", "e", "s"));
  EXPECT_EQ(stream_pieces({"es", "<0x0A>", "<0xFF>"}, stopping_at({"s\uFFFD"})).text(), "e");
}

TEST(TextStream, SpacesBetweenSpecialTokensCanBeLeftOut) {
  const Tokenizer spacing =
      Tokenizer::from_json(test::family_json("ernie", Json::Object{{"decoder", nullptr}}), nullptr);
  const auto text = [](const Tokenizer& tokenizer, bool spaces) {
    const Scene scene{.options = {.skip_special_tokens = false, .spaces_between_special_tokens = spaces}};
    return stream_spellings(tokenizer, {"es", "<s>", "</s>", "es"}, scene).text();
  };
  EXPECT_EQ(text(spacing, true), "es <s> </s> es");
  EXPECT_EQ(text(spacing, false), "es <s></s> es");
  EXPECT_EQ(text(test::family_tokenizer("qwen"), true), "es<s></s>es");  // the option never adds a space
}

// In quadratic time either would run far past the suite's limit.
TEST(TextStream, ALongOutputCostsTheSameForEachToken) {
  const Tokenizer tokenizer = test::family_tokenizer("llama2");
  for (const char* spelling : {"a", "<0x61>"}) {
    const Token token = tokenizer.find(spelling).value();
    TextStream stream(tokenizer, {.stop = {"aaab"}}, {});
    size_t length = 0;
    for (int i = 0; i < 3'000'000; ++i) length += stream.push(token).size();
    EXPECT_EQ(length + stream.finish().size(), 3'000'000);
  }
}

}  // namespace
}  // namespace baton

// An input is {"tokenizer", "config", "text"}, which hold the two files and a text for them. Any other is a
// byte that picks one of the fixtures' tokenizers, and then a text. The text's bytes also serve as ids.
#include <algorithm>

#include "engine/text/text_stream.h"
#include "tests/engine/text/tokenizer_cases.h"
#include "tests/fuzz/target.h"

namespace baton::fuzz {
namespace {

struct Fixed {
  Tokenizer tokenizer;
  bool lossless = false;
};

std::vector<Fixed> make_fixed() {
  std::vector<Fixed> fixed;
  for (const char* family : {"gpt2", "llama3"}) fixed.push_back({test::family_tokenizer(family), true});
  for (const char* family : {"ernie", "llama2", "qwen", "smollm2"})
    fixed.push_back({test::family_tokenizer(family)});
  for (const char* folder : {"sentencepiece/ernie", "sentencepiece/legacy"})
    fixed.push_back({Tokenizer::from_folder(test::fixture(folder))});
  return fixed;
}

const std::vector<Fixed>& fixed_tokenizers() {
  static const std::vector<Fixed> fixed = make_fixed();
  return fixed;
}

std::string streamed(const Tokenizer& tokenizer, std::span<const Token> ids, const TextOptions& options) {
  TextStream stream(tokenizer, options, {});
  std::string text;
  for (size_t i = 0; i <= ids.size() && !stream.stopped_by(); ++i) {
    const std::string piece = i < ids.size() ? stream.push(ids[i]) : stream.finish();
    BATON_CHECK(is_utf8(piece));
    text += piece;
  }
  return text;
}

void check_decoding(const Tokenizer& tokenizer, std::span<const Token> ids) {
  const bool skip = ids.size() % 2 == 0;
  const std::string text = tokenizer.decode(ids, skip);
  BATON_CHECK(streamed(tokenizer, ids, {.skip_special_tokens = skip}) == text);
  const std::string stopped = streamed(tokenizer, ids, {.stop = {"e ", "aab"}, .skip_special_tokens = skip});
  BATON_CHECK(stopped.size() > text.size() || stopped.find("e ") == std::string::npos);
  streamed(tokenizer, ids, {.skip_special_tokens = false, .spaces_between_special_tokens = false});
}

/// Nothing if the text is refused.
std::optional<std::vector<Token>> check_text(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<Token> ids;
  for (size_t i = 1; i < text.size(); i += 2) {
    const int number = static_cast<uint8_t>(text[i - 1]) << 8 | static_cast<uint8_t>(text[i]);
    ids.push_back(number % (tokenizer.size() + 2));  // a model's vocabulary may be padded
  }
  check_decoding(tokenizer, ids);

  if (!takes([&] { ids = tokenizer.encode(text, false); })) return std::nullopt;
  BATON_CHECK(is_utf8(text));
  for (const Token id : tokenizer.framed(ids)) BATON_CHECK(id >= 0 && id < tokenizer.size());
  for (const Token id : ids) BATON_CHECK(tokenizer.find(tokenizer.spelling(id)).has_value());
  check_decoding(tokenizer, ids);
  return ids;
}

bool run_files(std::string_view input) {
  Json json;
  std::optional<Tokenizer> tokenizer;
  const auto load = [&] {
    json = Json::parse(input);
    json["text"].as_string();
    tokenizer = Tokenizer::from_json(json["tokenizer"], json["config"]);
  };
  return takes(load) && check_text(*tokenizer, json["text"].as_string());
}

bool run(std::string_view input) {
  if (input.empty() || input.starts_with('{')) return run_files(input);
  const auto& [tokenizer, lossless] =
      fixed_tokenizers()[static_cast<uint8_t>(input[0]) % fixed_tokenizers().size()];
  const std::string_view text = input.substr(1);
  const auto ids = check_text(tokenizer, text);
  BATON_CHECK(ids.has_value() == is_utf8(text));
  BATON_CHECK(!ids || !lossless || tokenizer.decode(*ids, false) == text);
  return ids.has_value();
}

/// With a few tokens, so that mutations fall on the components, and loading is quick.
Json shrunk(Json file) {
  static const Json small = Json::parse(R"({
    "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "e": 3, "r": 4, "d": 5, "Ġ": 6, "▁": 7, "re": 8, "red": 9,
              "Ġred": 10, "▁red": 11, "<0xC3>": 12, "<0xA9>": 13, "<0x20>": 14, "Ã": 15, "©": 16, " ": 17},
    "merges": [["r", "e"], "re d", ["Ġ", "red"], ["▁", "red"]]})");
  Json model = file["model"];
  for (const auto& [key, value] : small.as_object()) model.set(key, value);
  file.set("model", std::move(model));
  return file;
}

std::vector<std::string> seeds() {
  const Json::Array& texts = test::tokenizer_expectations()["texts"].as_array();
  std::vector<std::string> inputs;
  for (const Json& row : test::tokenizer_expectations()["cases"].as_array()) {
    const Json file = test::family_json(row["family"].as_string(), row["components"], row["model"]);
    const std::string text = "<s> red é" + texts[inputs.size() % texts.size()].as_string();
    inputs.push_back(Json(Json::Object{{"tokenizer", shrunk(file)},
                                       {"config", row["files"]["tokenizer_config.json"]},
                                       {"text", text}})
                         .dump());
  }
  for (size_t which = 0; which < fixed_tokenizers().size(); ++which) {
    for (const Json& text : texts) inputs.push_back(static_cast<char>(which) + text.as_string());
  }
  return inputs;
}

}  // namespace

const Target kTokenizer{run, seeds};

}  // namespace baton::fuzz

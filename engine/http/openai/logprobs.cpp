#include "engine/http/openai/logprobs.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "common/utf8.h"

namespace baton::openai {
namespace {

constexpr float kFloor = -9999;  // JSON has no infinity

double floored(float logprob) { return logprob > kFloor ? logprob : kFloor; }

std::span<const TokenLogprob> likeliest(const ScoredToken& scored, int count) {
  return std::span(scored.top).first(std::min<size_t>(scored.top.size(), count));
}

}  // namespace

std::string LogprobWriter::name(Token token) const {
  if (tokens_as_ids_) return fmt::format("token_id:{}", token);
  const std::string_view bytes = tokenizer_.bytes(token);
  if (valid_utf8_length(bytes) == bytes.size()) return std::string(bytes);
  // U+FFFD would give every such token the same key in a map of alternatives.
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) name += fmt::format("\\x{:02x}", byte);
  return name;
}

Json LogprobWriter::chat_entry(Token token, float logprob) const {
  Json::Array bytes;
  for (const unsigned char byte : tokenizer_.bytes(token)) bytes.emplace_back(byte);
  Json entry = Json::Object{{"token", name(token)}, {"logprob", floored(logprob)}};
  entry.set("bytes", std::move(bytes));
  return entry;
}

Json LogprobWriter::chat(std::span<const ScoredToken> tokens, int count) const {
  Json::Array content;
  for (const ScoredToken& scored : tokens) {
    Json::Array alternatives;
    for (const auto [token, logprob] : likeliest(scored, count)) {
      alternatives.push_back(chat_entry(token, logprob));
    }
    content.push_back(chat_entry(scored.token, scored.logprob));
    content.back().set("top_logprobs", std::move(alternatives));
  }
  Json logprobs;
  logprobs.set("content", std::move(content));
  return logprobs;
}

Json LogprobWriter::prompt(std::span<const ScoredToken> scores, int count) const {
  Json::Array positions(1);
  for (const ScoredToken& scored : scores) {
    Json::Object by_id;
    const auto add = [&](Token token, float logprob, int rank) {
      by_id.emplace_back(
          std::to_string(token),
          Json::Object{{"logprob", floored(logprob)}, {"rank", rank}, {"decoded_token", name(token)}});
    };
    add(scored.token, scored.logprob, scored.rank);
    for (int rank = 0; const auto [token, logprob] : likeliest(scored, count)) {
      ++rank;
      if (token != scored.token) add(token, logprob, rank);
    }
    positions.emplace_back(std::move(by_id));
  }
  return positions;
}

size_t TextOffsets::add(std::string_view bytes) {
  size_t offset = characters_;
  const size_t held = unfinished_.size();
  unfinished_ += bytes;
  size_t position = 0;
  while (position < unfinished_.size()) {
    const auto [status, length] = utf8_prefix(std::string_view(unfinished_).substr(position));
    if (status == Utf8Prefix::kCutOff) break;
    position += length;
    ++characters_;
    if (position <= held) offset = characters_;  // what was held has turned out to be a U+FFFD
  }
  unfinished_.erase(0, position);
  return offset;
}

void CompletionLogprobs::add_prompt(Token first, std::span<const ScoredToken> others, std::string_view text) {
  TextOffsets whole, walked;
  whole.add(text);
  const auto offset_of = [&](Token token) {
    std::string_view bytes = writer_.tokenizer().bytes(token);
    // The tokenizer may have put a BOS or a space before the text.
    if (walked.characters() == 0 && !text.starts_with(bytes)) {
      if (writer_.tokenizer().is_special(token)) bytes = {};
      if (bytes.starts_with(' ')) bytes.remove_prefix(1);
    }
    return std::min(walked.add(bytes), whole.characters());
  };
  tokens_.emplace_back(writer_.name(first));
  logprobs_.emplace_back();
  alternatives_.emplace_back();
  text_offsets_.emplace_back(offset_of(first));
  for (const ScoredToken& scored : others) add(scored, offset_of(scored.token));
  offsets_ = whole;
}

void CompletionLogprobs::add_output(std::span<const ScoredToken> tokens, bool skip_special_tokens) {
  for (const ScoredToken& scored : tokens) {
    const bool skipped = skip_special_tokens && writer_.tokenizer().is_special(scored.token);
    add(scored, skipped ? offsets_.characters() : offsets_.add(writer_.tokenizer().bytes(scored.token)));
  }
}

void CompletionLogprobs::add(const ScoredToken& scored, size_t offset) {
  // Two ids may have one text. The likelier keeps it: clients take the map's maximum for the greedy one.
  Json::Object by_name;
  std::unordered_set<std::string> names;
  const auto list = [&](Token token, float logprob) {
    const auto [name, added] = names.insert(writer_.name(token));
    if (added) by_name.emplace_back(*name, floored(logprob));
  };
  for (const auto [token, logprob] : likeliest(scored, count_)) list(token, logprob);
  list(scored.token, scored.logprob);

  tokens_.emplace_back(writer_.name(scored.token));
  logprobs_.emplace_back(floored(scored.logprob));
  alternatives_.emplace_back(std::move(by_name));
  text_offsets_.emplace_back(offset);
}

Json CompletionLogprobs::take() {
  Json columns;
  columns.set("tokens", std::move(tokens_));
  columns.set("token_logprobs", std::move(logprobs_));
  columns.set("top_logprobs", std::move(alternatives_));
  columns.set("text_offset", std::move(text_offsets_));
  return columns;
}

}  // namespace baton::openai

// Which tokens keep a text well-formed UTF-8.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "common/utf8.h"
#include "engine/guidance/grammar.h"

namespace baton {

/// xgrammar takes overlong forms and surrogates for characters, which a client would get as several U+FFFD.
class Utf8Rules {
 public:
  /// An index into kUnfinished.
  using State = uint8_t;

  explicit Utf8Rules(const std::vector<std::string>& vocabulary) : next_(vocabulary.size()) {
    allowed_.fill(TokenMask((vocabulary.size() + 31) / 32));
    for (size_t token = 0; token < vocabulary.size(); ++token) {
      for (size_t state = 0; state < kStates; ++state) {
        next_[token][state] = state_after(std::string(kUnfinished[state]) + vocabulary[token]);
        if (next_[token][state] != kBroken) allowed_[state][token / 32] |= 1U << token % 32;
      }
    }
  }

  std::optional<State> after(State state, Token token) const {
    return next_.at(token)[state] == kBroken ? std::nullopt : std::optional(next_[token][state]);
  }
  const TokenMask& allowed(State state) const { return allowed_[state]; }

 private:
  /// Any part of a character can go on exactly as one of these can: the index is the bytes that it lacks, but
  /// for the four first bytes that restrict the second.
  static constexpr std::array<std::string_view, 8> kUnfinished{"",     "\xC2", "\xE1", "\xF1",
                                                               "\xE0", "\xED", "\xF0", "\xF4"};
  static constexpr size_t kStates = kUnfinished.size();
  static constexpr State kBroken = kStates;

  static State state_after(std::string_view bytes) {
    while (!bytes.empty() && utf8_prefix(bytes).status == Utf8Prefix::kValid)
      bytes.remove_prefix(utf8_prefix(bytes).length);
    if (const auto* same = std::ranges::find(kUnfinished, bytes); same != kUnfinished.end())
      return same - kUnfinished.begin();
    if (utf8_prefix(bytes).status == Utf8Prefix::kInvalid) return kBroken;
    return std::countl_one(static_cast<uint8_t>(bytes[0])) - bytes.size();
  }

  std::vector<std::array<State, kStates>> next_;  // by token
  std::array<TokenMask, kStates> allowed_;
};

}  // namespace baton

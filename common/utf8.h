// UTF-8 validation, one character at a time.
#pragma once

#include <cstddef>
#include <string_view>

namespace baton {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Utf8Prefix {
  enum Status { kValid, kInvalid, kCutOff };
  Status status;
  /// The bytes of the character, or else those that one U+FFFD replaces (Unicode's "maximal subpart").
  size_t length;
};

/// Examines the first character of `bytes`, which must not be empty.
constexpr Utf8Prefix utf8_prefix(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {Utf8Prefix::kValid, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Prefix::kInvalid, 1};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned char low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned char high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {Utf8Prefix::kCutOff, i};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < low || byte > high) return {Utf8Prefix::kInvalid, i};
  }
  return {Utf8Prefix::kValid, length};
}

/// How many bytes at the start of `bytes`, which may be anything, are whole and valid characters.
inline size_t valid_utf8_length(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    const Utf8Prefix next = utf8_prefix(bytes.substr(length));
    if (next.status != Utf8Prefix::kValid) break;
    length += next.length;
  }
  return length;
}

}  // namespace baton

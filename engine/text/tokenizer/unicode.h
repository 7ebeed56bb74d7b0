// Characters of text that is known to be valid UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace baton::tok {

struct Character {
  char32_t code;
  size_t length;
};

/// `text` must not be empty.
inline Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) code = code << 6 | (text[i] & 0x3F);
  return {code, length};
}

/// `text` must not be empty.
Character last_character(std::string_view text);

void append_character(char32_t code, std::string& text);

/// Bytes of Unicode white space at each end.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

/// Letters, marks, digits and connectors, as in Unicode's definition of \w.
bool is_word_character(char32_t code);

std::string to_lowercase(std::string_view text);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };
std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace baton::tok

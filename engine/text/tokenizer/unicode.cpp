#include "engine/text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

#include "common/errors.h"
#include "common/utf8.h"

namespace baton::tok {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

utf8proc_option_t as_options(int flags) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the enumerators are flags
  return static_cast<utf8proc_option_t>(flags);
}

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

bool is_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// By combining class; marks of one class keep their order.
void order_marks(std::span<utf8proc_int32_t> marks) {
  std::map<int, Codes> by_class;
  for (const utf8proc_int32_t mark : marks) by_class[combining_class(mark)].push_back(mark);
  auto out = marks.begin();
  for (const auto& [key, same_class] : by_class) out = std::ranges::copy(same_class, out).out;
}

// utf8proc_decompose would do this too, but it orders a run of marks in quadratic time.
void decompose(std::string_view text, bool compatibility, Codes& codes) {
  const auto options = as_options(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  codes.clear();
  while (!text.empty()) {
    const Character character = first_character(text);
    std::array<utf8proc_int32_t, 32> parts;  // U+FDFA has the most, 18
    const auto count = utf8proc_decompose_char(character.code, parts.data(), parts.size(), options, nullptr);
    BATON_CHECK(count >= 0 && count <= std::ssize(parts));
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.length);
  }
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), combining_class);
    const auto end = std::find_if_not(run, codes.end(), combining_class);
    if (end - run > 1) order_marks({run, end});
    run = end;
  }
}

void append_composed(Codes& codes, std::string& text) {
  // Some versions of utf8proc let a Hangul syllable swallow this vowel, so it always opens a new stretch.
  constexpr utf8proc_int32_t kJungseongOYae = 0x11A7;
  const auto options = as_options(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), kJungseongOYae);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, options);
    BATON_CHECK(count >= 0);
    std::for_each_n(begin, count, [&](char32_t code) { append_character(code, text); });
    begin = end;
  }
}

}  // namespace

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while ((text[start] & 0xC0) == 0x80) --start;
  return first_character(text.substr(start));
}

void append_character(char32_t code, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes;
  text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code, bytes.data()));
}

size_t leading_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(first_character(rest).code))
    rest.remove_prefix(first_character(rest).length);
  return text.size() - rest.size();
}

size_t trailing_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(last_character(rest).code))
    rest.remove_suffix(last_character(rest).length);
  return text.size() - rest.size();
}

bool is_word_character(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_joiner = within(0x200C, 0x200D);
  const bool is_enclosed_letter = within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) ||
                                  within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter;
}

std::string to_lowercase(std::string_view text) {
  constexpr char32_t kDottedCapitalI = 0x130, kDotAbove = 0x307;  // the one letter that becomes two
  std::string lower;
  while (!text.empty()) {
    const Character character = first_character(text);
    append_character(utf8proc_tolower(character.code), lower);
    if (character.code == kDottedCapitalI) append_character(kDotAbove, lower);
    text.remove_prefix(character.length);
  }
  return lower;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  std::string normal;
  normal.reserve(text.size());
  Codes codes;
  // ASCII is in every form already and never joins what precedes it; only its last letter may take a mark.
  for (auto done = text.begin(); done != text.end();) {
    const auto other = std::find_if_not(done, text.end(), is_ascii);
    const auto begin = other == done ? done : other - 1;
    normal.append(done, begin);
    done = std::find_if(other, text.end(), is_ascii);
    decompose({begin, done}, form == NormalForm::kNfkc || form == NormalForm::kNfkd, codes);
    if (form == NormalForm::kNfc || form == NormalForm::kNfkc) {
      append_composed(codes, normal);
    } else {
      for (const char32_t code : codes) append_character(code, normal);
    }
  }
  return normal;
}

}  // namespace baton::tok

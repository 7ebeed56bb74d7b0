#include "engine/guidance/regex.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>
#include <vector>

#include "common/errors.h"
#include "common/utf8.h"

namespace baton {
namespace {

constexpr int64_t kEndless = LengthRange::kEndless;
constexpr int kMaxDepth = 100;
constexpr const char* kAnyCharacter = R"([^\n\r])";  // xgrammar's own dot matches line breaks

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// For a character as Parser::character spells it.
bool is_escaped_in_json(std::string_view character) {
  if (character.size() == 2) return std::string_view("nrtfv").find(character[1]) != std::string_view::npos;
  return character.starts_with("\\u000") || character.starts_with("\\u001") || character == "\\u0022" ||
         character == "\\u005c";
}

/// An atom and its quantifier.
struct Term {
  std::string atom;
  LengthRange each{1, 1};             // the atom's length
  LengthRange times{1, 1};            // its repetitions
  bool begins = false, ends = false;  // it has an anchor, so nothing may come before it, or after it

  LengthRange length() const {
    return {std::min(each.least * times.least, kEndless), std::min(each.most * times.most, kEndless)};
  }
  std::string text() const {
    if (times.least == 1 && times.most == 1) return atom;
    if (times.most != kEndless) return fmt::format("{}{{{},{}}}", atom, times.least, times.most);
    return times.least > 1 ? fmt::format("{}{{{},}}", atom, times.least) : atom + "*+"[times.least];
  }
};

Term joined(const std::vector<Term>& terms) {
  Term whole{.each = {0, 0}};
  for (const Term& term : terms) {
    whole.atom += term.text();
    whole.each = {std::min(whole.each.least + term.length().least, kEndless),
                  std::min(whole.each.most + term.length().most, kEndless)};
    whole.begins |= term.begins;
    whole.ends |= term.ends;
  }
  return whole;
}

class Parser {
 public:
  explicit Parser(std::string_view regex) : rest_(regex) {}

  /// A regex with alternatives at its top is one term.
  std::vector<Term> whole() {
    std::vector<Term> terms = sequence(0);
    if (rest_.starts_with('|')) terms = {alternatives(joined(terms), 0)};
    if (!rest_.empty()) reject("the regex has a ')' that closes nothing");
    return terms;
  }

  /// Whether some part of it matches only what a JSON string must escape.
  bool needs_escapes() const { return needs_escapes_; }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  Term alternatives(Term group, int depth) {
    while (take("|")) {
      const Term next = joined(sequence(depth));
      group.atom += '|' + next.atom;
      group.each = {std::min(group.each.least, next.each.least), std::max(group.each.most, next.each.most)};
      group.begins |= next.begins;
      group.ends |= next.ends;
    }
    group.atom = group.atom.empty() ? "" : '(' + group.atom + ')';
    return group;
  }

  std::vector<Term> sequence(int depth) {
    std::vector<Term> terms;
    bool begun = false, ended = false;
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
      Term term = atom(depth);
      if (const std::optional<LengthRange> times = quantifier()) term.times = *times;
      if (term.atom.empty()) term.times = {1, 1};
      const bool has_text = term.length().most > 0;
      if ((term.begins && begun) || (ended && has_text) ||
          ((term.begins || term.ends) && term.times.most > 1))
        reject("the regex has ^ or $ in its middle, which cannot be enforced");
      begun |= has_text;
      ended |= term.ends;
      terms.push_back(std::move(term));
    }
    return terms;
  }

  Term atom(int depth) {
    if (take("^") || take("\\A")) return {.each = {0, 0}, .begins = true};
    if (take("$") || take("\\Z") || take("\\z")) return {.each = {0, 0}, .ends = true};
    if (take(".")) return {kAnyCharacter};
    if (take("[")) return {character_class()};
    if (take("(")) return group(depth + 1);
    if (quantifier()) reject("the regex has a quantifier with nothing to repeat");
    std::string text = character();
    needs_escapes_ |= is_escaped_in_json(text);
    return {std::move(text)};
  }

  Term group(int depth) {
    if (depth > kMaxDepth) reject("the regex is nested more than {} deep", kMaxDepth);
    if (take("?=") || take("?!") || take("?<=") || take("?<!"))
      reject("the regex has a lookahead or lookbehind, which cannot be enforced");
    if (take("?<") || take("?P<")) {
      rest_.remove_prefix(std::min(rest_.find('>'), rest_.size()));
      take(">");
    } else if (!take("?:") && take("?")) {
      reject("the regex has a flag or another kind of '(?' group, which cannot be enforced");
    }
    Term term = alternatives(joined(sequence(depth)), depth);
    if (!take(")")) reject("the regex has a '(' that is never closed");
    return term;
  }

  std::string character_class() {
    std::string text = take("^") ? "[^" : "[";
    bool only_escaped = text == "[";
    for (bool first = true; first || !take("]"); first = false) {
      if (rest_.empty()) reject("the regex has a '[' that is never closed");
      const std::string low = character();
      text += low;
      const bool shorthand = low.size() == 2 && std::string_view("dDwWsS").find(low[1]) != std::string::npos;
      const bool range = !shorthand && rest_.size() > 1 && !rest_.starts_with("-]") && take("-");
      const std::string high = range ? character() : low;
      if (range) text += '-' + high;
      only_escaped &= is_escaped_in_json(high) && (low == high || high.starts_with("\\u001"));
    }
    needs_escapes_ |= only_escaped;
    return text + ']';
  }

  /// One character or escape, spelt so that it means the same inside a class and outside.
  std::string character() {
    const bool escaped = take("\\");
    if (rest_.empty()) reject("the regex ends in a backslash");
    const auto [status, length] = utf8_prefix(rest_);
    if (status != Utf8Prefix::kValid) reject("the regex is not valid UTF-8");
    uint32_t code = static_cast<unsigned char>(rest_[0]) & (length == 1 ? 0x7FU : 0xFFU >> (length + 1));
    for (size_t i = 1; i < length; ++i) code = code << 6 | (rest_[i] & 0x3F);
    rest_.remove_prefix(length);
    if (code >= 0x80 || std::isalnum(static_cast<int>(code)) == 0) return literal(code);
    const char letter = static_cast<char>(code);
    if (!escaped) return {letter};
    if (std::string_view("dDwWsSnrtfv").find(letter) != std::string::npos) return {'\\', letter};
    if (letter == 'x' || letter == 'u') return literal(hexadecimal(letter == 'x' ? 2 : 4));
    reject("the regex has \\{}, which cannot be enforced", letter);
  }

  static std::string literal(uint32_t code) {
    return code > 0xFFFF ? fmt::format("\\u{{{:x}}}", code) : fmt::format("\\u{:04x}", code);
  }

  uint32_t hexadecimal(size_t count) {
    const std::string digits(rest_.substr(0, count));
    if (digits.size() < count || digits.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos)
      reject("the regex has an escape that lacks its {} hexadecimal digits", count);
    rest_.remove_prefix(count);
    return std::stoul(digits, nullptr, 16);
  }

  std::optional<LengthRange> quantifier() {
    const std::optional<LengthRange> times = take("*")   ? LengthRange{0, kEndless}
                                             : take("+") ? LengthRange{1, kEndless}
                                             : take("?") ? LengthRange{0, 1}
                                                         : counted();
    if (times) take("?");  // a lazy one matches the same texts
    return times;
  }

  /// Any other brace stands for itself.
  std::optional<LengthRange> counted() {
    const std::string_view before = rest_;
    if (!take("{")) return {};
    const std::optional<int64_t> least = count(), most = take(",") ? count() : least;
    if ((least || most) && take("}")) {
      if (most && least > most) reject("the regex repeats something from {} to {} times", *least, *most);
      return LengthRange{least.value_or(0), most.value_or(kEndless)};
    }
    rest_ = before;
    return {};
  }

  std::optional<int64_t> count() {
    std::optional<int64_t> value;
    for (; !rest_.empty() && is_digit(rest_[0]); rest_.remove_prefix(1))
      value = std::min(value.value_or(0) * 10 + rest_[0] - '0', kEndless);
    return value;
  }

  std::string_view rest_;
  bool needs_escapes_ = false;
};

/// Narrows the one repeated character whose count is free, so that every match has a length in range.
void fit(std::vector<Term>& terms, LengthRange wanted) {
  const LengthRange has = joined(terms).each;
  if (has.least >= wanted.least && has.most <= wanted.most) return;
  const auto slack = [](const Term& term) { return term.length().most - term.length().least; };
  const auto widest = std::ranges::max_element(terms, {}, slack);
  if (widest != terms.end() && widest->each.least == 1 && widest->each.most == 1) {
    const LengthRange own = std::exchange(widest->times, {0, 0}), others = joined(terms).each;
    const int64_t most = wanted.most == kEndless ? own.most : std::min(own.most, wanted.most - others.most);
    widest->times = {std::max(own.least, wanted.least - others.least), most};
    if (widest->times.least <= most) return;
  }
  reject("minLength or maxLength cannot be enforced beside this pattern; put the lengths into the pattern");
}

}  // namespace

std::string enforceable_regex(std::string_view regex) { return joined(Parser(regex).whole()).atom; }

std::string enforceable_pattern(std::string_view pattern, LengthRange lengths) {
  Parser parser(pattern);
  std::vector<Term> terms = parser.whole();
  if (parser.needs_escapes())
    reject("a pattern with a quote, backslash or control character cannot be enforced");
  const Term whole = joined(terms), any_text{.atom = kAnyCharacter, .times = {0, kEndless}};
  if (whole.begins != whole.ends && whole.each.most < kEndless)
    terms.insert(whole.begins ? terms.end() : terms.begin(), any_text);
  if (pattern.empty()) terms = {any_text};
  fit(terms, lengths);
  return joined(terms).atom;
}

}  // namespace baton

#include <dlpack/dlpack.h>
#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <functional>

#include "common/errors.h"
#include "engine/guidance/grammar.h"
#include "engine/guidance/regex.h"
#include "engine/guidance/schema.h"
#include "engine/guidance/utf8_rules.h"
#include "engine/guidance/xgrammar_codec.h"

namespace baton {
namespace {

/// In one place between JSON's tokens: a line break and six levels of indentation.
constexpr int kMaxWhitespace = 25;
constexpr int64_t kRuleCacheBytes = int64_t{192} << 20;

/// xgrammar warns where it ignores a part of its input. A compile that makes it warn is refused.
thread_local std::string first_warning;

class XMatcher final : public Matcher {
 public:
  XMatcher(const xgrammar::CompiledGrammar& grammar, std::shared_ptr<const Utf8Rules> utf8)
      : matcher_(grammar), utf8_(std::move(utf8)) {}

  bool accept(Token token) override {
    const std::optional<Utf8Rules::State> state = utf8_->after(states_.back(), token);
    if (!state || !matcher_.AcceptToken(token)) return false;
    states_.push_back(*state);
    return true;
  }

  void undo(int tokens) override {
    matcher_.Rollback(tokens);
    states_.resize(states_.size() - tokens);
  }

  bool complete() const override { return states_.back() == 0 && matcher_.IsCompleted(); }

  TokenMask allowed() override {
    const TokenMask& well_formed = utf8_->allowed(states_.back());
    int64_t words = std::ssize(well_formed);
    TokenMask mask(words);
    DLTensor tensor{.data = mask.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &words};
    matcher_.FillNextTokenBitmask(&tensor);
    std::ranges::transform(mask, well_formed, mask.begin(), std::bit_and());
    return mask;
  }

 private:
  xgrammar::GrammarMatcher matcher_;
  const std::shared_ptr<const Utf8Rules> utf8_;
  std::vector<Utf8Rules::State> states_{0};  // at the start, and after each token
};

class XGrammar final : public Grammar {
 public:
  XGrammar(xgrammar::CompiledGrammar compiled, std::shared_ptr<const Utf8Rules> utf8)
      : compiled_(std::move(compiled)), utf8_(std::move(utf8)) {}

  std::unique_ptr<Matcher> start() const override { return std::make_unique<XMatcher>(compiled_, utf8_); }
  size_t bytes() const override { return grammar_bytes(compiled_); }

 private:
  const xgrammar::CompiledGrammar compiled_;
  const std::shared_ptr<const Utf8Rules> utf8_;
};

template <class Value, class Errors>
Value value_of(std::variant<Value, Errors> result) {
  if (const Errors* errors = std::get_if<Errors>(&result))
    reject("{}", std::visit([](const std::exception& error) { return error.what(); }, *errors));
  return std::get<Value>(std::move(result));
}

xgrammar::Grammar from_schema(const Json& schema, bool any_whitespace) {
  return xgrammar::Grammar::FromJSONSchema(enforceable_schema(schema).dump(), any_whitespace, {}, {},
                                           /*strict_mode=*/true, kMaxWhitespace);
}

xgrammar::Grammar from_choices(const Json& choices) {
  std::string rule;
  for (const Json& choice : choices.as_array("the choices")) {
    rule += rule.empty() ? "root ::= \"" : " | \"";
    for (const char byte : choice.as_string("each choice")) {
      const bool plain = static_cast<unsigned char>(byte) >= ' ' && byte != '"' && byte != '\\';
      rule += plain ? std::string(1, byte) : fmt::format("\\u{:04x}", static_cast<int>(byte));
    }
    rule += '"';
  }
  if (rule.empty()) reject("there must be at least one choice");
  return xgrammar::Grammar::FromEBNF(rule);
}

/// A structural tag, with each of its schemas and regexes as strict as one that stands alone.
Json tightened(const Json& node, bool any_whitespace) {
  if (node.is_array()) {
    Json::Array items;
    for (const Json& item : node.as_array()) items.push_back(tightened(item, any_whitespace));
    return items;
  }
  if (!node.is_object()) return node;
  Json copy = node;
  if (const Json* schema = node.find("json_schema")) {
    const bool plain =
        node["style"].is_null() ? node["type"] != Json("qwen_xml_parameter") : node["style"] == Json("json");
    if (node["any_order"] == Json(true)) reject("any_order cannot be enforced, since keys could repeat");
    if (plain && !any_whitespace)
      return Json::Object{{"type", "grammar"}, {"grammar", from_schema(*schema, false).ToString()}};
    const Json& asked = node["max_whitespace_cnt"];
    copy.set("json_schema", enforceable_schema(*schema));
    copy.set("max_whitespace_cnt",
             std::min<int64_t>(asked.is_int() ? asked.as_int() : kMaxWhitespace, kMaxWhitespace));
  } else if (const Json* pattern = node.find("pattern")) {
    copy.set("pattern", enforceable_regex(pattern->as_string("pattern")));
  } else {
    for (const auto& [key, member] : node.as_object()) copy.set(key, tightened(member, any_whitespace));
  }
  return copy;
}

/// xgrammar settles a rule's budget while it makes a mask, so a resumed or speculated reply would differ.
void refuse_budgets(const std::string& ebnf) {
  for (size_t line = 0; line < ebnf.size(); line = std::min(ebnf.find('\n', line), ebnf.size()) + 1) {
    const std::string_view head = std::string_view(ebnf).substr(line, ebnf.find("::=", line) - line);
    for (const std::string_view option : {"max_tokens=", "max_chars=", "temperature="}) {
      if (head.find(option) != std::string_view::npos)
        reject("{} cannot be enforced inside a grammar", option.substr(0, option.size() - 1));
    }
  }
}

class XBackend final : public GrammarBackend {
 public:
  // With no stop tokens: where a reply ends is the guide's affair.
  explicit XBackend(const std::vector<std::string>& vocabulary)
      : tokens_(vocabulary, xgrammar::VocabType::RAW, {}, std::vector<int32_t>()),
        compiler_(tokens_, /*max_threads=*/1, /*cache_enabled=*/true, kRuleCacheBytes),
        utf8_(std::make_shared<Utf8Rules>(vocabulary)) {}

  std::string compile(Constraint::Kind kind, const Json& value, bool any_whitespace) override {
    first_warning.clear();
    const std::string ebnf = parse(kind, value, any_whitespace).ToString();
    if (!first_warning.empty()) reject("{}", first_warning);
    refuse_budgets(ebnf);
    return encode_grammar(compiler_.CompileGrammar(ebnf));
  }

  std::shared_ptr<const Grammar> load(const std::string& compiled) const override {
    return std::make_shared<XGrammar>(decode_grammar(compiled, tokens_), utf8_);
  }

 private:
  xgrammar::Grammar parse(Constraint::Kind kind, const Json& value, bool any_whitespace) const {
    switch (kind) {
      case Constraint::Kind::kJsonSchema: return from_schema(value, any_whitespace);
      case Constraint::Kind::kRegex:
        return xgrammar::Grammar::FromRegex(enforceable_regex(value.as_string("a regex")));
      case Constraint::Kind::kChoice: return from_choices(value);
      case Constraint::Kind::kStructuralTag:
        return value_of(
            xgrammar::Grammar::FromStructuralTag(tightened(value, any_whitespace).dump(), tokens_));
      case Constraint::Kind::kGrammar: break;
    }
    const std::string& text = value.as_string("a grammar");
    return text.find("::=") != std::string::npos ? xgrammar::Grammar::FromEBNF(text)
                                                 : xgrammar::Grammar::FromLark(text, tokens_);
  }

  const xgrammar::TokenizerInfo tokens_;
  xgrammar::GrammarCompiler compiler_;
  const std::shared_ptr<const Utf8Rules> utf8_;
};

}  // namespace

std::unique_ptr<GrammarBackend> make_grammar_backend(const std::vector<std::string>& vocabulary) {
  return std::make_unique<XBackend>(vocabulary);
}

}  // namespace baton

// xgrammar is compiled with XGRAMMAR_LOG_CUSTOMIZE, and calls these in place of writing to standard error.
namespace xgrammar {

// NOLINTNEXTLINE(readability-identifier-naming)
[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw baton::InputError(message);
}

// NOLINTNEXTLINE(readability-identifier-naming)
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  if (baton::first_warning.empty()) baton::first_warning = message;
}

}  // namespace xgrammar

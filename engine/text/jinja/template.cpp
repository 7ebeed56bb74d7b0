#include "engine/text/jinja/template.h"

#include <set>

#include <algorithm>

#include "common/errors.h"
#include "common/utf8.h"
#include "engine/text/jinja/evaluator.h"
#include "engine/text/jinja/json.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;

[[noreturn]] void reject_at(int line, std::string_view message) {
  constexpr int64_t kMaxCharacters = 1000;  // a message may quote a value of any size
  const size_t kept = byte_offset(message, kMaxCharacters);
  reject("line {}: {}{}", line, message.substr(0, kept), kept < message.size() ? "..." : "");
}

// Its text would otherwise go into every prompt, where the tokenizer would blame the request for it.
void check_encoding(std::string_view source) {
  const std::string_view valid = source.substr(0, valid_utf8_length(source));
  if (valid.size() < source.size())
    reject_at(1 + static_cast<int>(std::ranges::count(valid, '\n')), "the template is not valid UTF-8");
}

class LoopFinder {
 public:
  explicit LoopFinder(std::string_view name) : name_(name) {}

  bool search(const Block& block) {
    for (const Statement& statement : block.statements) {
      const std::vector<Expression>& parts = statement.expressions;
      if (statement.type == Statement::kFor && refers(parts[1])) return true;
      if (statement.type == Statement::kSet && parts[0].type == Expression::kVariable && refers(parts[1])) {
        aliases_.insert(parts[0].symbol);
      }
      for (const Block& inner : statement.blocks) {
        if (search(inner)) return true;
      }
    }
    return false;
  }

 private:
  bool is_name(const Value& value) const { return value.is_string() && value.text() == name_; }

  bool refers(const Expression& expression) const {
    const std::vector<Expression>& parts = expression.parts;
    switch (expression.type) {
      case Expression::kVariable: return is_name(expression.value) || aliases_.contains(expression.symbol);
      case Expression::kAttribute: return is_name(expression.value);
      case Expression::kItem: return is_name(parts[1].value);
      case Expression::kCall:  // message.get('content')
        return parts.size() > 1 && equal(parts[0].value, "get") && is_name(parts[1].value);
      case Expression::kFilter:
      case Expression::kSlice:
      case Expression::kOr:
      case Expression::kConditional: return refers(parts[0]);
      default: return false;
    }
  }

  std::string_view name_;
  std::set<Symbol> aliases_;
};

}  // namespace

Template::Template(std::string_view source) {
  if (source.size() > kMaxSourceBytes)
    reject("a template may have at most {} bytes, not {}", kMaxSourceBytes, source.size());
  check_encoding(source);
  try {
    program_ = std::make_shared<Program>(parse(source));
  } catch (const Error& error) {
    reject_at(error.line(), error.what());
  }
}

std::string Template::render(const Json::Object& variables, const Limits& limits) const {
  Evaluator evaluator(*program_);
  try {
    const Budget budget(limits);
    Dict values;
    for (const auto& [name, value] : variables) values.set(name, from_json(value));
    return evaluator.render(values);
  } catch (const Error& error) {
    reject_at(evaluator.line(), error.what());
  }
}

bool Template::loops_over(std::string_view name) const { return LoopFinder(name).search(program_->body); }

}  // namespace baton::jinja

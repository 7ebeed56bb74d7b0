#include "engine/http/openai/guiding.h"

#include <algorithm>
#include <map>

#include "common/errors.h"
#include "engine/engine.h"
#include "engine/guidance/guide_maker.h"
#include "engine/http/openai/constraint_fields.h"

namespace baton::openai {
namespace {

// Enough for a tag and the space after it, even at a token for each byte.
constexpr size_t kPromptEndTokens = 32;

std::optional<int> read_budget(Fields& fields, const ReasoningSyntax* syntax) {
  std::optional<int> budget;
  for (const std::string_view field : {"reasoning_max_tokens", "thinking_token_budget"}) {
    const int given = fields.integer(field).value_or(-1);
    if (given == -1) continue;
    if (given < 0) reject_field(field, "{} must be 0 or more, or -1 for no limit, not {}", field, given);
    if (syntax == nullptr)
      reject_field(field, "{} needs a model that reasons; this server has no --reasoning-parser", field);
    budget = std::min(given, budget.value_or(given));
  }
  return budget;
}

ReasoningStart start_after(std::span<const Token> prompt, std::string_view continued,
                           const ReasoningSyntax* syntax, const Tokenizer& tokenizer) {
  if (syntax == nullptr) return ReasoningStart::kAnswering;
  const std::string end = tokenizer.decode(prompt.last(std::min(prompt.size(), kPromptEndTokens)), false);
  return reasoning_start(*syntax, end, continued);
}

std::shared_ptr<const Guide> make_guide(const Engine& engine, const std::optional<Constraint>& constraint,
                                        const ReasoningSyntax* syntax, ReasoningStart start,
                                        std::optional<int> budget) {
  std::optional<ReasoningBlock> block;
  if (start == ReasoningStart::kBefore || start == ReasoningStart::kInside) {
    block = ReasoningBlock{.open = std::string(syntax->open),
                           .close = std::string(syntax->close),
                           .opened = start == ReasoningStart::kInside,
                           .budget = budget};
  }
  return constraint || (block && budget) ? engine.guides().make(constraint, block) : nullptr;
}

}  // namespace

void guide_completions(Fields& fields, const Engine& engine, std::span<Request> requests) {
  const ReasoningSyntax* syntax = reasoning_syntax(engine.model().reasoning_parser);
  const std::optional<Constraint> constraint = read_constraint(fields);
  const std::optional<int> budget = read_budget(fields, syntax);
  if (!constraint && !budget) return;
  std::map<ReasoningStart, std::shared_ptr<const Guide>> guides;
  for (Request& request : requests) {
    ReasoningStart start = start_after(request.prompt, "", syntax, engine.model().tokenizer);
    // No parser takes a block out of a completion, so it has one only if the request shows that it expects
    // it.
    if (start == ReasoningStart::kBefore && !budget) start = ReasoningStart::kAnswering;
    if (!guides.contains(start)) guides[start] = make_guide(engine, constraint, syntax, start, budget);
    request.guide = guides[start];
    if (start != ReasoningStart::kAnswering)  // the client must see where the block ends
      request.text.kept_tokens = OutputForm{.reasoning = syntax}.special_tags(engine.model().tokenizer);
  }
}

OutputForm guide_chat(Fields& fields, const Engine& engine, const ChatPrompt& chat, Request& request) {
  const Tokenizer& tokenizer = engine.model().tokenizer;
  const ReasoningSyntax* syntax = reasoning_syntax(engine.model().reasoning_parser);
  OutputForm form{.start = start_after(request.prompt, chat.continues ? chat.opening : "", syntax, tokenizer),
                  .hides_reasoning = !fields.boolean("include_reasoning", true)};
  if (fields.boolean("separate_reasoning", true) || form.hides_reasoning) form.reasoning = syntax;
  if (const ToolUse& use = chat.tools; !use.callable.empty()) {
    form.calls = CallRules{.syntax = use.syntax, .parallel = use.parallel};
    for (const Tool& tool : use.callable) form.calls->names.insert(tool.name);
  }
  request.text.kept_tokens = form.special_tags(tokenizer);

  std::optional<int> budget = read_budget(fields, syntax);
  // Some templates open a block whatever they are told.
  if (form.start == ReasoningStart::kInside && read_enable_thinking(fields) == false) budget = 0;
  const std::optional<Constraint> answer = read_constraint(fields);
  try {
    request.guide = make_guide(engine, constrain_calls(chat.tools, answer), syntax, form.start, budget);
  } catch (const InputError&) {
    // The answer's format is part of the tools' grammar, but a fault in it is its own field's.
    if (answer && form.calls) engine.guides().make(answer, std::nullopt);
    throw;
  }
  return form;
}

}  // namespace baton::openai

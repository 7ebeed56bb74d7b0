#include "engine/text/output/syntax.h"

#include <algorithm>
#include <utility>

#include "common/errors.h"
#include "common/json.h"

namespace baton {
namespace {

constexpr std::pair<std::string_view, const ReasoningSyntax*> kReasoningNames[] = {
    {"none", nullptr},
    {"qwen3", &kThinkReasoning},
    {"deepseek_r1", &kThinkReasoning},
    {"deepseek_v3", &kThinkReasoning},
    {"ernie45", &kErnieReasoning},
    {"ernie_x1", &kErnieReasoning},
    {"ernie_45_vl", &kErnieReasoning},
    {"ernie_45_vl_thinking", &kErnieReasoning},
};

constexpr std::pair<std::string_view, const CallSyntax*> kCallNames[] = {
    {"none", nullptr},
    {"generic", &kGenericCalls},
    {"hermes", &kHermesCalls},
    {"llama3_json", &kLlamaCalls},
    {"ernie45", &kHermesCalls},
    {"ernie_x1", &kHermesCalls},
    {"ernie_45_vl_thinking", &kHermesCalls},
};

auto look_up(const auto& names, std::string_view flag, std::string_view given) {
  std::string name(given.empty() ? "none" : given), known = "auto";
  std::ranges::replace(name, '-', '_');
  for (const auto& [spelling, syntax] : names) {
    if (spelling == name) return syntax;
    known.append(", ").append(spelling);
  }
  reject("{} is '{}'; expected one of: {}", flag, given, known);
}

}  // namespace

std::string CallSyntax::start(std::string_view tool) const {
  const std::string object = fmt::format(R"({{"name": {}, "{}": )", Json(tool).dump(), arguments_key);
  return is_bare() ? object : fmt::format("{}\n{}", open, object);
}

std::string CallSyntax::end() const { return is_bare() ? "}" : fmt::format("}}\n{}", close); }

const ReasoningSyntax* reasoning_syntax(std::string_view name) {
  return look_up(kReasoningNames, "--reasoning-parser", name);
}

const CallSyntax* call_syntax(std::string_view name) {
  return look_up(kCallNames, "--tool-call-parser", name);
}

}  // namespace baton

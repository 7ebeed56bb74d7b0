// An input is a template, which is parsed and rendered under small limits. Or it is {"x", "how", "args",
// "named"}: one use of a filter, method, test or operator, so that each meets values of every kind and size.
#include <algorithm>
#include <set>

#include "common/files.h"
#include "engine/text/jinja/template.h"
#include "tests/fuzz/target.h"
#include "tests/support/paths.h"

namespace baton::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr jinja::Limits kLimits{.steps = 20'000, .bytes = 64 << 10};

const Json& cases() {
  static const Json table = Json::parse_file(test::fixture("jinja/expected.json"));
  return table;
}

Json::Object make_variables() {
  const Json chat = Json::parse(R"({
    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": " é?\n"},
                 {"role": "assistant", "content": "<think>a</think>b", "tool_calls": [{"id": "abcdefghi",
                  "type": "function", "function": {"name": "add", "arguments": {"a": 1.5}}}]},
                 {"role": "tool", "tool_call_id": "abcdefghi", "content": "3"}],
    "tools": [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters":
               {"type": "object", "properties": {"a": {"type": "number", "description": "A."}}}}}],
    "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>",
    "most": 9223372036854775807, "least": -9223372036854775808, "huge": 1.7e308, "tiny": 5e-324})");
  Json::Object variables = cases()["variables"].as_object();
  variables.insert(variables.end(), chat.as_object().begin(), chat.as_object().end());
  return variables;
}

bool may_vary(std::string_view source) {
  return source.find("random") != std::string_view::npos || source.find("strftime") != std::string_view::npos;
}

bool run_template(std::string_view source, const Json::Object& variables) {
  std::optional<jinja::Template> parsed;
  if (!takes([&] { parsed.emplace(source); })) return false;
  parsed->loops_over("content");
  std::string output;
  if (!takes([&] { output = parsed->render(variables, kLimits); })) return false;
  BATON_CHECK(output.size() <= kLimits.bytes);
  BATON_CHECK(is_utf8(output));
  // Requests share a template, so a rendering must leave nothing behind in it.
  BATON_CHECK(may_vary(source) || parsed->render(variables, kLimits) == output);
  return true;
}

bool run_use(const Json& use) {
  if (!use["how"].is_string() || !use["args"].is_array() || !use["named"].is_object()) return false;
  std::string arguments;
  for (size_t i = 0; i < use["args"].as_array().size(); ++i) arguments += fmt::format(",args[{}]", i);
  for (const auto& [name, value] : use["named"].as_object())
    arguments += fmt::format(",{0}=named['{0}']", name);
  return run_template(fmt::format("{{% set y = x{}({}) %}}{{{{ y|list if y is iterable else y }}}}",
                                  use["how"].as_string(), arguments.erase(0, 1)),
                      use.as_object());
}

bool run(std::string_view input) {
  static const Json::Object variables = make_variables();
  Json use;
  if (input.starts_with("{\"") && takes([&] { use = Json::parse(input); })) return run_use(use);
  return run_template(input, variables);
}

/// Uses that work, of each operator and of each filter, method and test in `sources`.
std::vector<std::string> uses_from(const std::vector<std::string>& sources) {
  std::set<std::string> hows{"+", "-", "*", "/", "//", "%", "**", "~", "<", "==", " in "};
  for (const std::string_view source : sources) {
    for (const std::string_view mark : {"|", ".", " is "}) {
      for (size_t at = source.find(mark); at != std::string_view::npos; at = source.find(mark, at + 1)) {
        const size_t end = source.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at + mark.size());
        hows.emplace(source.substr(at, end - at));
      }
    }
  }
  static const Json values =
      Json::parse(R"(["é a\t%5.2f{0:^9,}\n<b>", 7, 2.5, [3, 1], [{"a": 1}], {"a": "b"}])");
  static const Json arguments = Json::parse(R"([["a", "b", 2], ["a", "b"], [9, 2], [3], ["a"], []])");
  std::vector<std::string> uses;
  for (const std::string& how : hows) {
    for (const Json& x : values.as_array()) {
      Json use = Json::Object{{"x", x}, {"how", how}, {"named", Json::Object{}}};
      const auto works = [&](const Json& args) { return use.set("args", args), run_use(use); };
      if (std::ranges::any_of(arguments.as_array(), works)) uses.push_back(use.dump());
    }
  }
  return uses;
}

std::vector<std::string> seeds() {
  std::vector<std::string> sources;
  for (const auto& [group, rows] : cases()["groups"].as_object()) {
    for (const Json& row : rows.as_array()) sources.push_back(row.as_array()[0].as_string());
  }
  for (std::string& use : uses_from(sources)) sources.push_back(std::move(use));
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(test::shared_data("chat-templates"), absent)) {
    if (file.extension() == ".jinja") sources.push_back(read_text_file(file));
  }
  return sources;
}

}  // namespace

const Target kJinja{run, seeds};

}  // namespace baton::fuzz

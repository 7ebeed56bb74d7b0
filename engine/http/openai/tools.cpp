#include "engine/http/openai/tools.h"

#include <algorithm>
#include <set>

#include "common/errors.h"
#include "engine/text/output/tool_prompt.h"

namespace baton::openai {
namespace {

using Choice = ToolUse::Choice;

bool has_items(const Json& array) { return !array.is_null() && !array.as_array().empty(); }

Json wrapped(const Json& function) { return Json::Object{{"type", "function"}, {"function", function}}; }

Json read_parameters(const Json& given, const std::string& field) {
  if (given.is_null()) return {};
  if (!given.is_object())
    reject_field(field, "{} must have an object as its schema, not {}", field, given.kind());
  if (given.as_object().empty()) return {};
  if (given["type"].is_string() && given["type"] != "object") {
    reject_field(field, "{} must have the schema of an object, not of type {}", field,
                 excerpt(given["type"].as_string()));
  }
  const auto has = [&](const char* keyword) { return given.find(keyword) != nullptr; };
  Json schema = given;
  if (std::ranges::none_of(std::initializer_list<const char*>{"$ref", "anyOf", "oneOf", "allOf"}, has))
    schema.set("type", "object");
  return schema;
}

std::vector<Tool> read_list(const Json& listed, std::string_view list_field) {
  std::vector<Tool> tools;
  std::set<std::string_view> names;
  for (const Json& item : listed.as_array()) {
    const std::string field = fmt::format("{}[{}]", list_field, tools.size());
    if (!item["type"].is_null() && item["type"] != "function")
      reject_field(field, "{} has the type {}, but only functions can be called", field,
                   excerpt(item["type"].dump()));
    const Json &function = item["function"], &name = function["name"], &strict = function["strict"];
    if (!name.is_string() || name.as_string().empty())
      reject_field(field, "{} needs a function's name", field);
    if (!names.insert(name.as_string()).second)
      reject_field(field, "{} repeats the name {}", field, excerpt(name.as_string()));
    tools.push_back({.name = name.as_string(),
                     .parameters = read_parameters(function["parameters"], field),
                     .strict = !strict.is_null() && strict.as_bool(field + ".strict")});
  }
  return tools;
}

void keep_only(const Json::Array& chosen, std::string_view field, std::vector<Tool>& tools) {
  std::set<std::string_view> offered, names;
  for (const Tool& tool : tools) offered.insert(tool.name);
  for (const Json& item : chosen) {
    const Json& name = item.find("function") ? item["function"]["name"] : item["name"];
    if (!name.is_string()) reject_field(field, "{} needs a function's name", field);
    if (!offered.contains(name.as_string()))
      reject_field(field, "{} names {}, which is not among the tools", field, excerpt(name.as_string()));
    names.insert(name.as_string());
  }
  std::erase_if(tools, [&](const Tool& tool) { return !names.contains(tool.name); });
}

Choice read_mode(const Json& mode, std::string_view field) {
  if (mode.is_null() || mode == "auto") return Choice::kAuto;
  if (mode == "required") return Choice::kRequired;
  reject_field(field, "{} must be none, auto, required or an object that names a function, not {}", field,
               excerpt(mode.dump()));
}

/// Leaves in `tools` those that may be called.
Choice read_choice(const Json& given, std::string_view field, std::vector<Tool>& tools) {
  const bool narrows = given["type"] == "allowed_tools";
  if (given.is_object() && !narrows) {
    keep_only(Json::Array(1, given), field, tools);
    return Choice::kNamed;
  }
  const Json& allowed = given["allowed_tools"];
  if (narrows) keep_only(allowed["tools"].as_array("tool_choice.allowed_tools.tools"), field, tools);
  const Choice choice = read_mode(narrows ? allowed["mode"] : given, field);
  if (choice == Choice::kRequired && tools.empty())
    reject_field(field, "{} requires a call, but there are no tools", field);
  return tools.empty() ? Choice::kNone : choice;
}

Json format(std::string_view type, Json::Object members) {
  members.emplace(members.begin(), "type", type);
  return members;
}

Json exactly(const Json& text) { return format("const_string", {{"value", text}}); }

Json either(Json one, Json other) {
  return format("or", {{"elements", Json::Array{std::move(one), std::move(other)}}});
}

// Each schema is a format of its own, so its $ref still starts from its own root.
Json call_format(const Tool& tool, bool held, const CallSyntax& syntax) {
  const Json any_object = Json::Object{{"type", "object"}, {"additionalProperties", true}};
  const Json arguments = held && tool.parameters.is_null()
                             ? exactly("{}")
                             : format("json_schema", {{"json_schema", held ? tool.parameters : any_object}});
  return format("tag", {{"begin", syntax.start(tool.name)}, {"content", arguments}, {"end", syntax.end()}});
}

// Some models end each call with a newline, which must not commit them to another.
Json only_calls(const Json::Array& calls, bool several) {
  const Json list =
      format("tags_with_separator",
             {{"tags", calls}, {"separator", "\n"}, {"at_least_one", true}, {"stop_after_first", !several}});
  return format("sequence",
                {{"elements", Json::Array{list, format("optional", {{"content", exactly("\n")}})}}});
}

Json answer_format(const Constraint& answer) {
  switch (answer.kind) {
    case Constraint::Kind::kJsonSchema: return format("json_schema", {{"json_schema", answer.value}});
    case Constraint::Kind::kRegex: return format("regex", {{"pattern", answer.value}});
    case Constraint::Kind::kGrammar: return format("grammar", {{"grammar", answer.value}});
    case Constraint::Kind::kStructuralTag: return answer.value["format"];
    case Constraint::Kind::kChoice: break;
  }
  Json::Array choices;
  for (const Json& choice : answer.value.as_array()) choices.push_back(exactly(choice));
  return format("or", {{"elements", std::move(choices)}});
}

Json output_format(const ToolUse& use, const std::optional<Constraint>& answer) {
  const CallSyntax& syntax = *use.syntax;
  Json::Array calls;
  for (const Tool& tool : use.callable)
    calls.push_back(call_format(tool, tool.strict || use.choice != Choice::kAuto, syntax));
  const bool several = use.parallel && !syntax.is_bare();
  if (use.choice != Choice::kAuto) return only_calls(calls, several);
  if (answer) return either(only_calls(calls, several), answer_format(*answer));
  // An answer that began as a bare call does could be read as one.
  if (syntax.is_bare())
    return either(only_calls(calls, several), format("regex", {{"pattern", R"([^{\[<\s][\s\S]*)"}}));
  return format("triggered_tags",
                {{"triggers", Json::Array{syntax.open}}, {"tags", calls}, {"stop_after_first", !several}});
}

}  // namespace

ToolUse read_tools(Fields& fields, const ServedModel& model) {
  const Json &tools = fields.array("tools"), &functions = fields.array("functions");
  ToolUse use{.listed = has_items(tools) ? tools : Json(),
              .legacy = has_items(functions),
              .syntax = call_syntax(model.tool_call_parser)};
  if (use.legacy) {
    if (has_items(tools)) reject_field("functions", "functions and tools cannot both be given");
    Json::Array listed;
    for (const Json& function : functions.as_array()) listed.push_back(wrapped(function));
    use.listed = std::move(listed);
  }
  const bool parallel = fields.boolean("parallel_tool_calls", true);
  const bool older_choice = !fields.has("tool_choice");
  const std::string_view list_field = use.legacy ? "functions" : "tools";
  const std::string_view choice_field =
      fields.has("function_call") && older_choice ? "function_call" : "tool_choice";
  if (fields.get(choice_field) == "none") return use;

  if (!use.listed.is_null()) use.callable = read_list(use.listed, list_field);
  use.choice = read_choice(fields.get(choice_field), choice_field, use.callable);
  use.parallel = parallel && !use.legacy && use.choice != Choice::kNamed;
  if (use.choice == Choice::kNone) return use;
  if (use.syntax == nullptr)
    reject_field(list_field, "{} cannot be called: the server has --tool-call-parser none", list_field);
  if (const auto own = fields.string("chat_template"); own && use.syntax == &kGenericCalls)
    use.syntax = &detect_calls(model.chat, own);
  return use;
}

Json with_tool_calls(const Json& messages) {
  Json::Array all = messages.as_array("messages");
  for (Json& message : all) {
    if (message["role"] == "function") message.set("role", "tool");
    if (message["function_call"].is_null()) continue;
    message.set("tool_calls", Json::Array(1, wrapped(message["function_call"])));
    message.set("function_call", nullptr);
  }
  return all;
}

std::optional<Constraint> constrain_calls(const ToolUse& use, const std::optional<Constraint>& answer) {
  if (use.choice == Choice::kNone) return answer;
  const bool is_free = use.choice == Choice::kAuto && !answer && (use.parallel || use.syntax->is_bare()) &&
                       std::ranges::none_of(use.callable, &Tool::strict);
  if (is_free) return std::nullopt;
  return Constraint{.kind = Constraint::Kind::kStructuralTag,
                    .value = format("structural_tag", {{"format", output_format(use, answer)}}),
                    .field = use.legacy ? "functions" : "tools"};
}

}  // namespace baton::openai

// The fields that offer tools, and the grammar that holds a model to them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/guidance/constraint.h"
#include "engine/http/fields.h"
#include "engine/served_model.h"
#include "engine/text/output/syntax.h"

namespace baton::openai {

struct Tool {
  std::string name;
  Json parameters;  // the schema of an object; null if it takes none
  bool strict = false;
};

struct ToolUse {
  enum class Choice { kNone, kAuto, kRequired, kNamed };

  Choice choice = Choice::kNone;
  Json listed;                 // for the prompt: an array in the form of `tools`, or null
  std::vector<Tool> callable;  // empty with kNone, and only then
  bool parallel = true;
  bool legacy = false;                 // offered as `functions`
  const CallSyntax* syntax = nullptr;  // null only with kNone
};

/// Reads tools, tool_choice and parallel_tool_calls, or functions and function_call. Throws InputError.
ToolUse read_tools(Fields& fields, const ServedModel& model);

/// `messages`, with each function_call and its result in the form that templates know.
Json with_tool_calls(const Json& messages);

/// What the output must follow. `answer` is what the request asks of an output that is no call.
std::optional<Constraint> constrain_calls(const ToolUse& use, const std::optional<Constraint>& answer);

}  // namespace baton::openai

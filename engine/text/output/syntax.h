// How families of models mark their reasoning and their tool calls.
#pragma once

#include <string>
#include <string_view>

namespace baton {

/// In every tag, the first byte occurs only once.
struct ReasoningSyntax {
  std::string_view name;
  std::string_view open, close;
  std::string_view answer_open, answer_close;  // may enclose the answer; empty if there are none
};

/// A call is a JSON object with a name and arguments.
struct CallSyntax {
  std::string_view name;
  std::string_view open, close;
  std::string_view arguments_key;

  /// Such a call usually has no tag at all, and then begins the answer. A message holds only one.
  bool is_bare() const { return close.empty(); }
  /// A call as chat templates write it is start(tool), the arguments, and end().
  std::string start(std::string_view tool) const;
  std::string end() const;
};

inline constexpr ReasoningSyntax kThinkReasoning{"qwen3", "<think>", "</think>"};
inline constexpr ReasoningSyntax kErnieReasoning{"ernie45", "<think>", "</think>", "<response>",
                                                 "</response>"};

inline constexpr CallSyntax kHermesCalls{"hermes", "<tool_call>", "</tool_call>", "arguments"};
inline constexpr CallSyntax kLlamaCalls{"llama3_json", "<|python_tag|>", "", "parameters"};
/// For a model whose own syntax is unknown, or that has none. The prompt teaches it this one.
inline constexpr CallSyntax kGenericCalls{"generic", "<tool_call>", "</tool_call>", "arguments"};

/// Both take vLLM's and FastDeploy's names too, and give null for "none" or no name. They throw InputError,
/// naming the flag, for any other.
const ReasoningSyntax* reasoning_syntax(std::string_view name);
const CallSyntax* call_syntax(std::string_view name);

}  // namespace baton

#include "engine/http/openai/unsupported.h"

#include <algorithm>

#include "common/errors.h"

namespace baton::openai {
namespace {

bool is_true(const Json& value) { return value == Json(true); }
bool is_empty(const Json& value) {
  return value == Json("") || value == Json(Json::Array{}) || value == Json(Json::Object{});
}
bool is_never_neutral(const Json&) { return false; }
bool is_text_only(const Json& value) { return is_empty(value) || value == Json(Json::Array{"text"}); }
bool needs_no_call(const Json& value) { return value == Json("none") || value == Json("auto"); }

struct Unsupported {
  std::string_view field;
  std::string_view feature;
  bool (*is_neutral)(const Json&);
};

constexpr Unsupported kUnsupported[] = {
    {"tool_choice", "tool calls", needs_no_call},
    {"function_call", "tool calls", needs_no_call},
    {"functions", "tool calls", is_empty},
    {"web_search_options", "web search", is_never_neutral},
    {"reasoning_max_tokens", "a budget for reasoning", is_never_neutral},
    {"thinking_token_budget", "a budget for reasoning", is_never_neutral},
    {"include_reasoning", "the removal of reasoning", is_true},
    {"logits_processors", "a custom logits processor", is_empty},
    {"logits_processors_args", "a custom logits processor", is_empty},
    {"vllm_xargs", "a custom extension", is_empty},
    {"logprob_token_ids", "the logprobs of chosen ids", is_empty},
    {"suffix", "insertion before a suffix", is_empty},
    {"prompt_embeds", "embeddings as input", is_empty},
    {"mm_processor_kwargs", "input other than text", is_empty},
    {"modalities", "output other than text", is_text_only},
    {"audio", "output other than text", is_empty},
};

[[noreturn]] void refuse(std::string_view field, std::string_view feature, std::string_view hint = "") {
  reject_field(field, "{} asks for {}, which this server does not offer{}", field, feature, hint);
}

}  // namespace

void refuse_unsupported(Fields& fields) {
  const Json& tools = fields.array("tools");
  if (!tools.is_null() && !is_empty(tools) && fields.get("tool_choice") != Json("none")) {
    refuse("tools", "tool calls", "; with tool_choice \"none\" the tools only enter the prompt");
  }
  for (const auto& [field, feature, is_neutral] : kUnsupported) {
    if (fields.has(field) && !is_neutral(fields.get(field))) refuse(field, feature);
  }
  if (fields.boolean("use_beam_search", false)) return;
  const int best_of = fields.integer("best_of").value_or(1);
  if (best_of != 1 && best_of != fields.integer("n")) refuse("best_of", "a choice among samples");
}

}  // namespace baton::openai

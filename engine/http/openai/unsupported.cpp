#include "engine/http/openai/unsupported.h"

#include "common/errors.h"

namespace baton::openai {
namespace {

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
    {"web_search_options", "web search", is_never_neutral},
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

[[noreturn]] void refuse(std::string_view field, std::string_view feature) {
  reject_field(field, "{} asks for {}, which this server does not offer", field, feature);
}

}  // namespace

void refuse_unsupported(Fields& fields) {
  for (const auto& [field, feature, is_neutral] : kUnsupported) {
    if (fields.has(field) && !is_neutral(fields.get(field))) refuse(field, feature);
  }
  if (fields.boolean("use_beam_search", false)) return;
  const int best_of = fields.integer("best_of").value_or(1);
  if (best_of != 1 && best_of != fields.integer("n")) refuse("best_of", "a choice among samples");
}

void refuse_chat_fields(Fields& fields) {
  const auto refuse_unless = [&](std::string_view field, bool is_neutral) {
    if (fields.has(field) && !is_neutral)
      reject_field(field, "{} needs a chat: use /v1/chat/completions", field);
  };
  refuse_unless("tools", is_empty(fields.array("tools")) || fields.get("tool_choice") == Json("none"));
  refuse_unless("functions", is_empty(fields.get("functions")));
  for (const char* field : {"tool_choice", "function_call"})
    refuse_unless(field, needs_no_call(fields.get(field)));
  refuse_unless("include_reasoning", fields.get("include_reasoning") == Json(true));
}

}  // namespace baton::openai

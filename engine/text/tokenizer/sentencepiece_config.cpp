// What the files beside tokenizer.model settle. A tokenizer.json would hold all this itself.
#include <algorithm>
#include <array>

#include "engine/text/tokenizer/components.h"
#include "engine/text/tokenizer/parts.h"

namespace baton::tok {
namespace {

bool is_listed_as_special(const Json& config, const std::string& content) {
  return std::ranges::any_of(std::array{"extra_special_tokens", "additional_special_tokens"}, [&](auto key) {
    return config[key].is_array() && std::ranges::any_of(config[key].as_array(), [&](const Json& token) {
             return (token.is_object() ? token["content"] : token) == Json(content);
           });
  });
}

std::vector<Token> frame_token(const Json& config, const std::string& role, const Definition& definition) {
  if (!flag(config, "add_" + role)) return {};
  const Json& content = definition.special_tokens[role];
  const std::optional<Token> id =
      content.is_null() ? std::nullopt : definition.added.find(content.as_string());
  if (!id) reject("add_{0} is true, but there is no {0}", role);
  return {*id};
}

}  // namespace

LeadingMark read_leading_mark(const Json& config) {
  if (!flag(config, "add_prefix_space", true)) return LeadingMark::kNever;
  return flag(config, "legacy", true) ? LeadingMark::kEachStretch : LeadingMark::kFirstStretch;
}

void apply_added_tokens(const Json& ids, const Json& config, Definition& definition) {
  if (ids.is_null()) return;
  for (const auto& [content, id] : ids.as_object("the file")) {
    definition.added.add({.content = content,
                          .special = is_listed_as_special(config, content),
                          .declared_id = id.as_int("the id of " + Json(content).dump())},
                         definition.model.vocabulary());
  }
}

void apply_sentencepiece_config(Json config, Definition& definition) {
  if (!config.is_null()) config.as_object("the file");
  for (const auto& [role, content] : definition.special_tokens.as_object()) {
    if (config.find(role) == nullptr) config.set(role, content);
  }
  definition.special_tokens = Json::Object{};
  apply_tokenizer_config(config, definition);
  definition.frame = {.before = frame_token(config, "bos_token", definition),
                      .after = frame_token(config, "eos_token", definition)};
}

}  // namespace baton::tok

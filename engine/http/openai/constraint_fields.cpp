#include "engine/http/openai/constraint_fields.h"

#include "common/errors.h"

namespace baton::openai {
namespace {

using Kind = Constraint::Kind;

/// What clients send for a field that they do not use. The schema {} is not such: it asks for any JSON.
bool is_unset(const Json& value) { return value.is_null() || value == Json(false) || value == Json(""); }

/// Some clients send a schema or a tag as text.
Json parsed(const Json& value, const std::string& field) {
  if (!value.is_string()) return value;
  try {
    return Json::parse(value.as_string());
  } catch (const InputError& error) {
    reject_field(field, "{} is a string that is not JSON: {}", field, error.what());
  }
}

Constraint any_object(const std::string& field) {
  return {Kind::kJsonSchema, Json::Object{{"type", "object"}}, field};
}

Constraint schema(const Json& value, const std::string& field) {
  Json given = parsed(value, field);
  if (!given.is_bool()) given.as_object(field);
  return {Kind::kJsonSchema, std::move(given), field};
}

/// The older form lists `structures` and `triggers`.
Constraint structural_tag(const Json& value, const std::string& field) {
  const Json tag = parsed(value, field);
  tag.as_object(field);
  Json format = tag["format"];
  if (const Json* structures = tag.find("structures"); structures != nullptr && format.is_null()) {
    Json::Array tags;
    for (const Json& structure : structures->as_array(field + ".structures")) {
      const Json given = structure["schema"].is_null() ? Json(true) : parsed(structure["schema"], field);
      tags.emplace_back(
          Json::Object{{"type", "tag"},
                       {"begin", structure["begin"]},
                       {"content", Json::Object{{"type", "json_schema"}, {"json_schema", given}}},
                       {"end", structure["end"]}});
    }
    format =
        Json::Object{{"type", "triggered_tags"}, {"triggers", tag["triggers"]}, {"tags", std::move(tags)}};
  }
  if (format.is_null()) reject_field(field, "{} must have a format, or structures and triggers", field);
  return {Kind::kStructuralTag, Json::Object{{"type", "structural_tag"}, {"format", std::move(format)}},
          field};
}

std::optional<Constraint> response_format(const Json& format) {
  if (format.is_null()) return std::nullopt;
  const std::string& type = format["type"].as_string("response_format.type");
  if (type == "text") return std::nullopt;
  if (type == "json_object") return any_object("response_format");
  if (type == "structural_tag") return structural_tag(format, "response_format");
  if (type != "json_schema") {
    reject_field("response_format",
                 "response_format.type is {}; expected text, json_object, json_schema or structural_tag",
                 excerpt(type));
  }
  format["json_schema"].as_object("response_format.json_schema");
  return schema(format["json_schema"]["schema"], "response_format.json_schema.schema");
}

/// A member of structured_outputs, or the field of the same name after "guided_".
std::optional<Constraint> named(std::string_view name, const Json& value, const std::string& field) {
  if (is_unset(value)) return std::nullopt;
  if (name == "json") return schema(value, field);
  if (name == "regex") return Constraint{Kind::kRegex, value.as_string(field), field};
  if (name == "grammar") return Constraint{Kind::kGrammar, value.as_string(field), field};
  if (name == "structural_tag") return structural_tag(value, field);
  if (name == "json_object") return value.as_bool(field) ? std::optional(any_object(field)) : std::nullopt;
  if (name == "choice") {
    if (value.as_array(field).empty()) reject_field(field, "{} must hold at least one string", field);
    for (const Json& item : value.as_array()) {
      if (!item.is_string()) reject_field(field, "{} must hold only strings, not {}", field, item.kind());
    }
    return Constraint{Kind::kChoice, value, field};
  }
  if (name == "decoding_backend" || name == "backend") {
    const std::string& backend = value.as_string(field);
    if (backend == "auto" || backend.starts_with("xgrammar")) return std::nullopt;
    reject_field(field, "{} is {}; this server has only xgrammar", field, excerpt(backend));
  }
  // There is no other backend to fall back on, and objects are closed unless their schema opens them.
  if (name == "disable_fallback" || name == "disable_additional_properties") return std::nullopt;
  if (name == "whitespace_pattern" || name == "disable_any_whitespace") {
    reject_field(field, "{} cannot be set for one request; see --guided-decoding-disable-any-whitespace",
                 field);
  }
  reject_field("structured_outputs",
               "structured_outputs has the unknown key {}; expected json, json_object, regex, choice, "
               "grammar or structural_tag",
               excerpt(name));
}

}  // namespace

std::optional<Constraint> read_constraint(Fields& fields) {
  std::optional<Constraint> only = response_format(fields.object("response_format"));
  const auto take = [&only](std::optional<Constraint> another) {
    if (!another) return;
    if (only) reject_field(another->field, "{} and {} cannot be used together", only->field, another->field);
    only = std::move(another);
  };
  if (const Json& outputs = fields.object("structured_outputs"); !outputs.is_null()) {
    for (const auto& [name, value] : outputs.as_object())
      take(named(name, value, "structured_outputs." + name));
  }
  for (const std::string name :
       {"json", "json_object", "regex", "choice", "grammar", "decoding_backend", "whitespace_pattern"}) {
    const Json& value = fields.get("guided_" + name);
    if (value != Json(Json::Array())) take(named(name, value, "guided_" + name));
  }
  if (const Json& tag = fields.get("structural_tag"); tag != Json(Json::Object()))
    take(named("structural_tag", tag, "structural_tag"));
  return only;
}

}  // namespace baton::openai

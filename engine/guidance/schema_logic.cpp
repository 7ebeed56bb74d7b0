#include "engine/guidance/schema_logic.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "common/errors.h"

namespace baton {
namespace {

constexpr int kMaxChain = 64;  // of references and allOf, with no value in between

struct Assertion {
  std::string_view keyword, subject;
};

// clang-format off
constexpr Assertion kAssertions[] = {
    {"type"}, {"enum"}, {"const"}, {"$ref"}, {"allOf"}, {"anyOf"}, {"oneOf"}, {"not"}, {"if"}, {"$dynamicRef"},
    {"$recursiveRef"},
    {"minimum", "number"}, {"maximum", "number"}, {"exclusiveMinimum", "number"},
    {"exclusiveMaximum", "number"}, {"multipleOf", "number"},
    {"minLength", "string"}, {"maxLength", "string"}, {"pattern", "string"}, {"format", "string"},
    {"items", "array"}, {"prefixItems", "array"}, {"additionalItems", "array"}, {"unevaluatedItems", "array"},
    {"minItems", "array"}, {"maxItems", "array"}, {"uniqueItems", "array"}, {"contains", "array"},
    {"properties", "object"}, {"required", "object"}, {"additionalProperties", "object"},
    {"unevaluatedProperties", "object"}, {"patternProperties", "object"}, {"propertyNames", "object"},
    {"minProperties", "object"}, {"maxProperties", "object"}, {"dependentRequired", "object"},
    {"dependentSchemas", "object"}, {"dependencies", "object"},
};
// clang-format on

TypeSet all_types() { return {"array", "boolean", "integer", "null", "number", "object", "string"}; }

Json as_json(const TypeSet& types) { return Json::Array(types.begin(), types.end()); }

TypeSet shared_types(const Json& one, const Json& other) {
  TypeSet types = types_of(one);
  std::erase_if(types, [allowed = types_of(other)](const auto& type) { return !allowed.contains(type); });
  return types;
}

std::string type_of(const Json& value) {
  if (value.is_number()) return std::trunc(value.as_number()) == value.as_number() ? "integer" : "number";
  return value.is_null()     ? "null"
         : value.is_bool()   ? "boolean"
         : value.is_string() ? "string"
         : value.is_array()  ? "array"
                             : "object";
}

/// Undoes a URI's escapes, then a JSON pointer's.
std::string unescaped(std::string_view token) {
  std::string text;
  for (size_t i = 0; i < token.size(); ++i) {
    const std::string_view next = token.substr(i + 1, 2);
    uint8_t byte = 0;
    if (token[i] == '%' && next.size() == 2 &&
        std::from_chars(next.begin(), next.end(), byte, 16).ptr == next.end()) {
      text += static_cast<char>(byte);
      i += 2;
    } else if (token[i] == '~' && !next.empty()) {
      text += token[++i] == '1' ? '/' : '~';
    } else {
      text += token[i];
    }
  }
  return text;
}

/// The assertions of one object, but for those that bring in other schemas.
Json own_assertions(const Json& schema) {
  Json own = Json::Object();
  const bool tuple = schema["items"].is_array();
  for (const auto& [key, value] : schema.as_object()) {
    if (!is_assertion(key) || key == "$ref" || key == "allOf" || key == "const" || value.is_null()) continue;
    if (key == "exclusiveMinimum" && value.is_bool()) {
      if (value.as_bool()) own.set(key, schema["minimum"]);
    } else if (key == "exclusiveMaximum" && value.is_bool()) {
      if (value.as_bool()) own.set(key, schema["maximum"]);
    } else if (key == "additionalItems") {
      if (tuple) own.set("items", value);
    } else if (key != "not" && key != "type") {
      own.set(key == "items" && tuple ? "prefixItems" : key, value);
    }
  }
  if (!schema["type"].is_null()) own.set("type", as_json(types_of(schema)));
  if (const Json* only = schema.find("const")) {
    const bool listed = schema["enum"].is_null() || has_item(schema["enum"], *only);
    own.set("enum", listed ? Json::Array(1, *only) : Json::Array());
  }
  if (const Json* negated = schema.find("not")) {
    const bool all = *negated == Json(true) || *negated == Json(Json::Object());
    all ? own.set("type", Json::Array()) : own.set("not", *negated);
  }
  return own;
}

/// What `flat` asks of the property `name`.
Json property_of(const Json& flat, const std::string& name) {
  const Json* found = flat["properties"].find(name);
  if (found == nullptr) found = flat.find("additionalProperties");
  return found != nullptr ? *found : Json(true);
}

Json joined_value(const std::string& key, const Json& one, const Json& other) {
  if (key.starts_with("min") || key == "exclusiveMinimum")
    return one.as_number(key) > other.as_number(key) ? one : other;
  if (key.starts_with("max") || key == "exclusiveMaximum")
    return one.as_number(key) < other.as_number(key) ? one : other;
  if (key == "items" || key == "additionalProperties" || key == "propertyNames") return both(one, other);
  if (key != "required" && key != "enum") reject("two different {} cannot be enforced at once", key);
  Json::Array items = one.as_array(key);
  if (key == "enum") std::erase_if(items, [&](const Json& item) { return !has_item(other, item); });
  if (key == "required") std::ranges::copy(other.as_array(key), std::back_inserter(items));
  return items;
}

Json joined(const Json& one, const Json& other) {
  for (const auto& [a, b] : {std::pair(&one, &other), std::pair(&other, &one)}) {
    if (a->find("prefixItems") && !b->find("prefixItems") && b->find("items"))
      reject("prefixItems cannot be enforced beside another schema's items");
    if (a->find("patternProperties") && b->find("additionalProperties"))
      reject("patternProperties cannot be enforced beside another schema's additionalProperties");
  }
  Json all = one;
  for (const auto& [key, value] : other.as_object()) {
    const Json* present = one.find(key);
    if (key == "type") {
      all.set(key, as_json(shared_types(one, other)));
    } else if (key != "properties") {
      all.set(key, present == nullptr || *present == value ? value : joined_value(key, *present, value));
    }
  }
  if (!one.find("properties") && !other.find("properties")) return all;
  Json properties = Json::Object();
  for (const Json* part : {&one, &other}) {
    for (const auto& [name, unused] : members_of(*part, "properties"))
      properties.set(name, both(property_of(one, name), property_of(other, name)));
  }
  all.set("properties", std::move(properties));
  return all;
}

/// Seen from outside, a schema has evaluated all that it ever will.
Json sealed(const Json& flat) {
  Json result = Json::Object();
  for (const auto& [key, value] : flat.as_object()) {
    const bool unevaluated = key.starts_with("unevaluated");
    const std::string plain = key == "unevaluatedItems" ? "items" : "additionalProperties";
    if (unevaluated && (flat.find("anyOf") || flat.find("oneOf")))
      reject("{} cannot be enforced beside anyOf or oneOf", key);
    if (!unevaluated || !flat.find(plain)) result.set(unevaluated ? plain : key, value);
  }
  return result;
}

Json flatten(const Json& root, const Json& schema, int chain) {
  if (schema.is_bool()) return schema.as_bool() ? Json::Object() : Json::Object{{"type", Json::Array()}};
  if (!schema.is_object()) reject("a schema must be an object or a boolean, not {}", schema.kind());
  if (chain > kMaxChain) reject("$ref or allOf leads in a circle, or more than {} deep", kMaxChain);
  Json flat = own_assertions(schema);
  if (const Json* reference = schema.find("$ref"))
    flat = joined(flatten(root, resolve(root, reference->as_string("$ref")), chain + 1), flat);
  for (const Json& part : items_of(schema, "allOf")) flat = joined(flat, flatten(root, part, chain + 1));
  return sealed(flat);
}

bool holds(const std::string& key, const Json& limit, const Json& value) {
  if (key == "format") return true;
  if (key == "minLength" || key == "maxLength") {
    const auto length = std::ranges::count_if(value.as_string(), [](char c) { return (c & 0xC0) != 0x80; });
    return key == "minLength" ? length >= limit.as_int(key) : length <= limit.as_int(key);
  }
  if (subject_of(key) != "number") reject("{} cannot be enforced beside enum or const", key);
  const double number = value.as_number(), bound = limit.as_number(key);
  return key == "minimum"            ? number >= bound
         : key == "maximum"          ? number <= bound
         : key == "exclusiveMinimum" ? number > bound
         : key == "exclusiveMaximum" ? number < bound
                                     : std::fmod(number, bound) == 0;
}

/// Whether types and lists of values alone show that no value is valid under both.
bool plainly_disjoint(const Json& one, const Json& other) {
  const TypeSet types = shared_types(one, other);
  const auto outside = [&](const Json& listing, const Json& flat) {
    return listing.find("enum") && std::ranges::none_of(items_of(listing, "enum"), [&](const Json& value) {
             const bool compound = value.is_array() || value.is_object();
             return types.contains(type_of(value)) &&
                    (compound || !flat.find("enum") || has_item(flat["enum"], value));
           });
  };
  return types.empty() || outside(one, other) || outside(other, one);
}

}  // namespace

bool is_assertion(std::string_view keyword) {
  return std::ranges::find(kAssertions, keyword, &Assertion::keyword) != std::end(kAssertions);
}

std::string_view subject_of(std::string_view keyword) {
  return std::ranges::find(kAssertions, keyword, &Assertion::keyword)->subject;
}

bool has_item(const Json& array_or_null, const Json& item) {
  return array_or_null.is_array() && std::ranges::any_of(array_or_null.as_array(), [&](const Json& other) {
           const bool mixed = item.is_number() && other.is_number() && item.is_int() != other.is_int();
           return mixed ? item.as_number() == other.as_number() : item == other;
         });
}

const Json::Object& members_of(const Json& schema, std::string_view keyword) {
  static const Json::Object kNone;
  return schema[keyword].is_null() ? kNone : schema[keyword].as_object(keyword);
}

const Json::Array& items_of(const Json& schema, std::string_view keyword) {
  static const Json::Array kNone;
  return schema[keyword].is_null() ? kNone : schema[keyword].as_array(keyword);
}

const Json& resolve(const Json& root, const std::string& reference) {
  if (reference != "#" && !reference.starts_with("#/"))
    reject("$ref '{}' is not a pointer into this schema, such as #/$defs/name", reference);
  const Json* node = &root;
  for (size_t slash = 1, end = 0; slash < reference.size(); slash = end) {
    end = std::min(reference.find('/', slash + 1), reference.size());
    const std::string name = unescaped(std::string_view(reference).substr(slash + 1, end - slash - 1));
    size_t index = SIZE_MAX;
    std::from_chars(name.data(), name.data() + name.size(), index);
    node = node->is_array() && index < node->as_array().size() ? &node->as_array()[index] : node->find(name);
    if (node == nullptr) reject("$ref '{}' points to nothing", reference);
  }
  return *node;
}

Json flatten(const Json& root, const Json& schema) { return flatten(root, schema, 0); }

Json both(const Json& one, const Json& other) {
  if (one == Json(true) || one == other) return other;
  return other == Json(true) ? one : Json::Object{{"allOf", Json::Array{one, other}}};
}

TypeSet types_of(const Json& flat) {
  const Json& type = flat["type"];
  if (type.is_null()) return all_types();
  TypeSet types;
  for (const Json& name : type.is_array() ? type.as_array() : Json::Array(1, type)) {
    if (!all_types().contains(name.as_string("type"))) reject("type {} is not one of JSON's", name.dump());
    types.insert(name.as_string());
  }
  if (types.contains("number")) types.insert("integer");
  return types;
}

Json::Array values_of(const Json& flat) {
  Json::Array values = items_of(flat, "enum");
  std::erase_if(values, [&, types = types_of(flat)](const Json& value) {
    const std::string type = type_of(value), subject = type == "integer" ? "number" : type;
    return !types.contains(type) || std::ranges::any_of(flat.as_object(), [&](const auto& member) {
      return subject_of(member.first) == subject && !holds(member.first, member.second, value);
    });
  });
  return values;
}

bool keep_apart(const Json& root, Json& flat, const Json& other) {
  if (plainly_disjoint(flat, other)) return true;
  if (!flat.find("type") && flat.find("properties")) flat.set("type", as_json({"object"}));
  if (shared_types(flat, other).empty()) return true;
  if (shared_types(flat, other) != TypeSet{"object"} || flat.find("patternProperties") ||
      other.find("patternProperties"))
    return false;
  const auto tells = [&](const std::string& name) {
    return plainly_disjoint(flatten(root, property_of(flat, name)), flatten(root, property_of(other, name)));
  };
  Json::Array required = items_of(flat, "required");
  const auto require = [&](const std::string& name) {
    if (!has_item(flat["required"], name)) required.emplace_back(name);
    flat.set("required", std::move(required));
    return true;
  };
  // A union's tag is written even if it has a default, since readers choose the branch by it.
  for (const auto& [name, property] : members_of(flat, "properties")) {
    if (other["properties"].find(name) && flatten(root, property).find("enum") && tells(name))
      return require(name);
  }
  if (std::ranges::any_of(required, [&](const Json& name) { return tells(name.as_string("required")); }))
    return true;
  const bool closed = flat.find("properties") && !flat.find("anyOf") && !flat.find("oneOf") &&
                      (!flat.find("additionalProperties") || flat["additionalProperties"] == Json(false));
  const auto lacks = [&](const Json& name) {
    return !flat["properties"].find(name.as_string("required")) && !has_item(flat["required"], name);
  };
  if (closed && std::ranges::any_of(items_of(other, "required"), lacks)) return true;
  for (const auto& [name, unused] : members_of(flat, "properties")) {
    if (tells(name)) return require(name);
  }
  return false;
}

}  // namespace baton

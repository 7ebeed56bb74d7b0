#include "engine/guidance/schema.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/errors.h"
#include "engine/guidance/regex.h"
#include "engine/guidance/schema_logic.h"

namespace baton {
namespace {

constexpr int kMaxDepth = 200;
constexpr int64_t kLargestInteger = 9'000'000'000'000'000'000;
/// Of xgrammar's multipleOf: the factor, and the range that it will list.
constexpr int64_t kMaxFactor = 1024, kMaxListed = 10'000;

constexpr std::string_view kRefused[] = {"not",      "if",           "$dynamicRef",       "$recursiveRef",
                                         "contains", "dependencies", "dependentRequired", "dependentSchemas"};
constexpr std::string_view kFormats[] = {"duration", "email", "hostname",      "ipv4",
                                         "ipv6",     "uri",   "uri-reference", "uuid"};
/// xgrammar's own have 31 February, the year 0 and a leap second in any minute, which readers refuse.
constexpr std::string_view kDate =
    R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
    R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime =
    R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
/// What stands for the format "uri" where it has a maxLength, as pydantic's URLs do.
constexpr std::string_view kUrl = "^[a-z]{2,10}://[A-Za-z0-9._~:/?#@!$&'()*+,;=%-]+$";
/// How pydantic's Decimal begins the pattern for its second form. The first is a number.
constexpr std::string_view kDecimalAsText = "^(?!^[-+.]*$)";

/// Its message has the place already.
struct PlacedError : InputError {
  using InputError::InputError;
};

bool is_nothing(const Json& schema) { return schema == Json(false); }

Json any_of(Json::Array branches) {
  std::erase_if(branches, is_nothing);
  if (branches.size() < 2) return branches.empty() ? Json(false) : std::move(branches.front());
  return Json::Object{{"anyOf", std::move(branches)}};
}

Json without(const Json& flat, std::string_view keyword) {
  Json::Object members = flat.as_object();
  std::erase_if(members, [&](const auto& member) { return member.first == keyword; });
  return members;
}

/// minLength and maxLength, for `what` "Length".
LengthRange range_of(const Json& flat, const std::string& what) {
  const auto read = [&](const std::string& key, int64_t otherwise) {
    const int64_t count = flat.find(key) ? flat[key].as_int(key) : otherwise;
    if (count < 0) reject("{} must be 0 or more, not {}", key, count);
    return std::min(count, LengthRange::kEndless);
  };
  return {read("min" + what, 0), read("max" + what, LengthRange::kEndless)};
}

void set_range(Json& schema, const std::string& what, LengthRange range) {
  if (range.least > 0) schema.set("min" + what, range.least);
  if (range.most < LengthRange::kEndless) schema.set("max" + what, range.most);
}

/// The last integer that a bound admits. `inward` is 1 for a lower bound, and -1 for an upper one.
std::optional<int64_t> integer_bound(const Json& flat, const char* key, int inward, bool exclusive) {
  const Json* bound = flat.find(key);
  if (bound == nullptr) return {};
  const double value = bound->as_number(key);
  if (std::abs(value) >= kLargestInteger) {
    if (value * inward > 0) reject("{} is beyond the integers that can be enforced", key);
    return -inward * kLargestInteger;
  }
  const auto whole =
      bound->is_int() ? bound->as_int() : static_cast<int64_t>(inward * std::ceil(inward * value));
  return whole + (exclusive && static_cast<double>(whole) == value ? inward : 0);
}

Json integer_schema(const Json& flat) {
  const auto least =
      std::max(integer_bound(flat, "minimum", 1, false), integer_bound(flat, "exclusiveMinimum", 1, true));
  auto most = integer_bound(flat, "maximum", -1, false);
  if (const auto below = integer_bound(flat, "exclusiveMaximum", -1, true))
    most = std::min(*below, most.value_or(*below));
  if (least && most && *least > *most) return false;
  Json schema = Json::Object{{"type", "integer"}};
  if (least) schema.set("minimum", *least);
  if (most) schema.set("maximum", *most);
  const double factor = flat.find("multipleOf") ? flat["multipleOf"].as_number("multipleOf") : 1;
  if (factor == 1) return schema;
  if (factor < 1 || factor > kMaxFactor || factor != std::trunc(factor))
    reject("multipleOf can be enforced only as a whole number from 1 to {}", kMaxFactor);
  if ((least || most) && !(least && most && *most - kMaxListed < *least))
    reject("multipleOf can be enforced only with no bounds, or with two that are under {} apart", kMaxListed);
  schema.set("multipleOf", static_cast<int64_t>(factor));
  return schema;
}

Json number_schema(const Json& flat) {
  if (flat.find("multipleOf")) return integer_schema(flat);
  Json schema = Json::Object{{"type", "number"}};
  double least = -HUGE_VAL, most = HUGE_VAL;
  for (const auto& [key, bound] : flat.as_object()) {
    if (subject_of(key) != "number") continue;
    const double value = bound.as_number(key), inward = key.ends_with("inimum") ? 1 : -1;
    constexpr double kLargest = 1e15;  // beyond it a double has no fraction
    if (value * inward > kLargest) reject("{} is beyond the numbers that can be enforced", key);
    schema.set(key, std::clamp(value, -kLargest, kLargest));
    if (inward > 0) least = std::max(least, value);
    if (inward < 0) most = std::min(most, value);
  }
  // xgrammar writes six decimals. In a range that holds no such number, it writes nothing at all.
  if (most - least > 1e-5) return schema;
  schema.set("enum", Json::Array{least + (most - least) / 2});
  return values_of(flatten(schema, schema)).empty() ? Json(false) : Json::Object{{"enum", schema["enum"]}};
}

/// Empty for a format that has none here.
std::string pattern_of(const std::string& format) {
  if (format == "date") return std::string(kDate);
  if (format == "time") return std::string(kTime);
  if (format == "date-time") return fmt::format("{}T{}", kDate, kTime);
  if (format.size() != 5 || format < "uuid1" || format > "uuid8") return "";
  // pydantic's, with the version.
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-[89ab]{0}{{3}}-{0}{{12}}", "[0-9a-f]", format.back());
}

Json string_schema(const Json& flat) {
  const LengthRange lengths = range_of(flat, "Length");
  if (lengths.least > lengths.most) return false;
  const std::string format = flat.find("format") ? flat["format"].as_string("format") : "";
  const bool any_length = lengths.least <= (format == "uri-reference" ? 0 : 1) && !flat.find("maxLength");
  Json schema = Json::Object{{"type", "string"}};
  if (const Json* pattern = flat.find("pattern")) {
    schema.set("pattern", enforceable_pattern(pattern->as_string("pattern"), lengths));
  } else if (any_length && std::ranges::count(kFormats, format) > 0) {
    schema.set("format", format);
  } else if (const std::string shape = pattern_of(format); any_length && !shape.empty()) {
    schema.set("pattern", enforceable_pattern(shape, {}));
  } else if (format == "uri" && lengths.most - lengths.least >= 16) {
    schema.set("pattern", enforceable_pattern(kUrl, lengths));
  } else {
    set_range(schema, "Length", lengths);
  }
  return schema;
}

/// Those that `type` names; else those that the other keywords are about; else none, which stands for all.
TypeSet types_to_generate(const Json& flat) {
  TypeSet types = flat.find("type") ? types_of(flat) : TypeSet();
  for (const auto& [key, unused] : flat.as_object()) {
    if (!flat.find("type") && !subject_of(key).empty()) types.emplace(subject_of(key));
  }
  if (types.contains("number")) types.erase("integer");
  return types;
}

class Rewriter {
 public:
  explicit Rewriter(const Json& root) : root_(root) {}

  Json whole() {
    Json top = rewrite(root_, "#", 0);
    if (is_nothing(top)) reject("no value is valid under the schema");
    Json::Object definitions;
    for (size_t i = 0; i < referred_.size(); ++i) {
      const auto [place, schema] = std::move(referred_[i]);
      definitions.emplace_back(fmt::format("d{}", i), rewrite(schema, place, 0));
      if (is_nothing(definitions.back().second)) reject("no value is valid under the schema at {}", place);
    }
    if (!definitions.empty()) top.set("$defs", std::move(definitions));
    return top;
  }

 private:
  /// An object, or false if no value is valid.
  Json rewrite(const Json& schema, const std::string& place, int depth) {
    try {
      if (depth > kMaxDepth) reject("the schema is nested more than {} deep, or extends itself", kMaxDepth);
      const Json flat = flatten(root_, schema);
      const Json* reference = bare_reference(schema);
      if (reference == nullptr) return rewrite_flat(flat, place, depth + 1);
      const std::string& target = reference->as_string();
      return refer(target, resolve(root_, target), target);
    } catch (const PlacedError&) {
      throw;
    } catch (const InputError& error) {
      throw PlacedError(fmt::format("{} (at {})", error.what(), place));
    }
  }

  /// The `$ref` that is all that a schema says. Only through such a one may a schema hold itself.
  static const Json* bare_reference(const Json& schema) {
    const auto asserts = [](const auto& member) { return is_assertion(member.first); };
    if (!schema.is_object() || std::ranges::count_if(schema.as_object(), asserts) != 1) return nullptr;
    const Json::Array& parts = items_of(schema, "allOf");
    return parts.size() == 1 ? bare_reference(parts.front()) : schema.find("$ref");
  }

  /// The schema is rewritten later, and once for each key.
  Json refer(const std::string& key, const Json& schema, const std::string& place) {
    const auto [entry, fresh] = numbers_.emplace(key, referred_.size());
    if (fresh) referred_.emplace_back(place, schema);
    return Json::Object{{"$ref", fmt::format("#/$defs/d{}", entry->second)}};
  }

  Json rewrite_flat(const Json& flat, const std::string& place, int depth) {
    const TypeSet types = types_to_generate(flat);
    for (const std::string_view key : kRefused) {
      if (flat.find(key) && (subject_of(key).empty() || types.contains(std::string(subject_of(key)))))
        reject("the keyword '{}' cannot be enforced", key);
    }
    if (flat.find("oneOf")) return alternatives(flat, "oneOf", place, depth);
    if (flat.find("anyOf")) return alternatives(flat, "anyOf", place, depth);
    if (flat.find("enum")) {
      Json::Array values = values_of(flat);
      return values.empty() ? Json(false) : Json::Object{{"enum", std::move(values)}};
    }
    if (flat.as_object().empty()) return flat;
    Json::Array branches;
    for (const std::string& type : types) {
      branches.push_back(type == "object"    ? object_schema(flat, place, depth)
                         : type == "array"   ? array_schema(flat, place, depth)
                         : type == "string"  ? string_schema(flat)
                         : type == "number"  ? number_schema(flat)
                         : type == "integer" ? integer_schema(flat)
                                             : Json::Object{{"type", type}});
    }
    return any_of(std::move(branches));
  }

  Json alternatives(const Json& flat, const std::string& keyword, const std::string& place, int depth) {
    const Json rest = without(flat, keyword);
    Json::Array options, branches;
    for (const Json& option : items_of(flat, keyword))
      options.push_back(rest.as_object().empty() ? option : both(rest, option));
    for (size_t i = 0; i < options.size(); ++i) {
      const Json& pattern = options[i]["pattern"];
      if (i > 0 && pattern.is_string() && pattern.as_string().starts_with(kDecimalAsText)) continue;
      const std::string at = fmt::format("{}/{}/{}", place, keyword, i);
      branches.push_back(keyword == "oneOf" ? exclusive_option(options, i, at, depth)
                                            : rewrite(options[i], at, depth));
    }
    return any_of(std::move(branches));
  }

  /// Rewrites an option of oneOf. One that has to be narrowed becomes a definition of its own, since it may
  /// hold the whole choice again.
  Json exclusive_option(const Json::Array& options, size_t index, const std::string& place, int depth) {
    const Json before = flatten(root_, options[index]);
    Json flat = before;
    for (size_t other = 0; other < options.size(); ++other) {
      if (other != index && !keep_apart(root_, flat, flatten(root_, options[other]))) {
        reject("oneOf cannot be enforced, since a value may match both its schemas {} and {}; use anyOf",
               index, other);
      }
    }
    return flat == before ? rewrite(options[index], place, depth) : refer(flat.dump(), flat, place);
  }

  Json array_schema(const Json& flat, const std::string& place, int depth) {
    LengthRange count = range_of(flat, "Items");
    Json::Array prefix;
    for (const Json& item : items_of(flat, "prefixItems")) {
      if (std::ssize(prefix) == count.most) break;
      Json schema = rewrite(item, fmt::format("{}/prefixItems/{}", place, prefix.size()), depth);
      if (is_nothing(schema)) count.most = std::ssize(prefix);
      if (!is_nothing(schema)) prefix.push_back(std::move(schema));
    }
    const bool open = prefix.empty() || count.least > std::ssize(prefix);
    Json others = rewrite(flat.find("items") ? flat["items"] : Json(open), place + "/items", depth);
    if (is_nothing(others)) count.most = std::min<int64_t>(count.most, std::ssize(prefix));
    if (count.least > count.most) return false;
    if (flat.find("uniqueItems") && flat["uniqueItems"].as_bool("uniqueItems") && count.most > 1)
      reject("the keyword 'uniqueItems' cannot be enforced");
    Json schema = Json::Object{{"type", "array"}, {"items", std::move(others)}};
    if (!prefix.empty()) schema.set("prefixItems", std::move(prefix));
    set_range(schema, "Items", count);
    return schema;
  }

  Json object_schema(const Json& flat, const std::string& place, int depth) {
    Json named = members_of(flat, "properties");
    const Json* additional = flat.find("additionalProperties");
    std::set<std::string> required;
    for (const Json& name : items_of(flat, "required")) {
      required.insert(name.as_string("each of required"));
      if (!named.find(name.as_string())) named.set(name.as_string(), additional ? *additional : Json(true));
    }
    Json::Object properties;
    bool plain_names = true;  // xgrammar keeps only these apart from additional keys
    for (const auto& [name, property] : named.as_object()) {
      Json schema = rewrite(property, fmt::format("{}/properties/{}", place, name), depth);
      if (is_nothing(schema) && required.contains(name)) return false;
      plain_names &= !is_nothing(schema) &&
                     std::ranges::all_of(name, [](char c) { return c >= ' ' && c != '"' && c != '\\'; });
      if (!is_nothing(schema)) properties.emplace_back(name, std::move(schema));
    }
    const LengthRange count = range_of(flat, "Properties");
    if (count.least > count.most || std::ssize(required) > count.most) return false;
    const bool counts_others = count.least > std::max<int64_t>(std::ssize(required), 1);
    const Json others = additional ? *additional : Json(!flat.find("properties"));
    Json schema = Json::Object{{"type", "object"}, {"additionalProperties", false}};
    if (plain_names && !counts_others)
      schema.set("additionalProperties", rewrite(others, place + "/additionalProperties", depth));
    add_key_rules(flat, !named.as_object().empty(), schema, place, depth);
    const bool closed = is_nothing(schema["additionalProperties"]) && !schema.find("patternProperties");
    if (count.least > std::ssize(properties) && (closed || counts_others))
      reject("minProperties cannot be enforced beyond the named properties, since keys could repeat");
    schema.set("properties", std::move(properties));
    schema.set("required", Json::Array(required.begin(), required.end()));
    set_range(schema, "Properties", count);
    return schema;
  }

  void add_key_rules(const Json& flat, bool has_named, Json& schema, const std::string& place, int depth) {
    const Json any_string = Json::Object{{"type", "string"}};
    const Json names = flat.find("propertyNames")
                           ? rewrite(both(any_string, flat["propertyNames"]), place + "/propertyNames", depth)
                           : any_string;
    const Json::Object& patterns = members_of(flat, "patternProperties");
    if (patterns.size() + (names != any_string ? 1 : 0) > (has_named ? 0 : 1)) {
      reject("{} can be enforced only as an object's one rule for its keys",
             patterns.empty() ? "propertyNames" : "patternProperties");
    }
    if (is_nothing(names) || !patterns.empty()) schema.set("additionalProperties", false);
    if (names != any_string && !is_nothing(schema["additionalProperties"]))
      schema.set("propertyNames", names);
    for (const auto& [pattern, value] : patterns) {
      Json values = rewrite(value, place + "/patternProperties", depth);
      if (!is_nothing(values))
        schema.set("patternProperties", Json::Object{{enforceable_pattern(pattern, {}), std::move(values)}});
    }
  }

  const Json& root_;
  Json::Object referred_;                  // the definitions, with their places
  std::map<std::string, size_t> numbers_;  // of each key's
};

}  // namespace

Json enforceable_schema(const Json& schema) { return Rewriter(schema).whole(); }

}  // namespace baton

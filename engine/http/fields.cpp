#include "engine/http/fields.h"

#include <utility>

#include "common/errors.h"
#include "common/log.h"

namespace baton {
namespace {

constexpr size_t kExcerptBytes = 80;
constexpr size_t kLoggedBytes = 400;

const Json::Object& members_of(const Json& body) {
  if (!body.is_object()) reject("the request's body must be a JSON object, not {}", body.kind());
  return body.as_object();
}

}  // namespace

Fields::Fields(const Json& body) : members_(members_of(body)), read_(members_.size()) {}

const Json& Fields::get(std::string_view name) {
  for (size_t i = 0; i < members_.size(); ++i) {
    if (members_[i].first == name) {
      read_[i] = true;
      return members_[i].second;
    }
  }
  static const Json kNull;
  return kNull;
}

bool Fields::boolean(std::string_view name, bool otherwise) {
  const Json& value = get(name);
  return value.is_null() ? otherwise : value.as_bool(name);
}

double Fields::number(std::string_view name, double otherwise) {
  const Json& value = get(name);
  return value.is_null() ? otherwise : value.as_number(name);
}

std::optional<int> Fields::integer(std::string_view name) {
  const std::optional<int64_t> value = integer64(name);
  if (!value) return std::nullopt;
  if (!std::in_range<int>(*value)) reject_field(name, "{} must fit in 32 bits, not be {}", name, *value);
  return static_cast<int>(*value);
}

std::optional<int64_t> Fields::integer64(std::string_view name) {
  const Json& value = get(name);
  return value.is_null() ? std::nullopt : std::optional(value.as_int(name));
}

std::optional<std::string> Fields::string(std::string_view name) {
  const Json& value = get(name);
  return value.is_null() ? std::nullopt : std::optional(value.as_string(name));
}

const Json& Fields::array(std::string_view name) {
  const Json& value = get(name);
  if (!value.is_null()) value.as_array(name);
  return value;
}

const Json& Fields::object(std::string_view name) {
  const Json& value = get(name);
  if (!value.is_null()) value.as_object(name);
  return value;
}

std::vector<Token> Fields::tokens(std::string_view name) {
  return has(name) ? as_tokens(get(name), name) : std::vector<Token>();
}

std::vector<std::string> Fields::strings(std::string_view name) {
  std::vector<std::string> strings;
  if (!has(name)) return strings;
  for (const Json& item : get(name).as_array(name)) {
    if (!item.is_string()) reject_field(name, "{} must hold only strings, not {}", name, item.kind());
    strings.push_back(item.as_string());
  }
  return strings;
}

std::string Fields::unread() const {
  std::string names;
  for (size_t i = 0; i < members_.size() && names.size() < kLoggedBytes; ++i) {
    if (!read_[i] && !members_[i].second.is_null()) names += ' ' + excerpt(members_[i].first);
  }
  return names;
}

void Fields::log_unread() const {
  if (const std::string names = unread(); !names.empty())
    log::warning("ignoring unknown request fields:{}", names);
}

std::vector<Token> as_tokens(const Json& array, std::string_view field) {
  std::vector<Token> tokens;
  tokens.reserve(array.as_array(field).size());
  for (const Json& item : array.as_array()) {
    if (!item.is_number()) reject_field(field, "{} must hold only token ids, not {}", field, item.kind());
    const int64_t id = item.as_int(field);
    if (!std::in_range<Token>(id)) reject_field(field, "{} has {}, which is not a token id", field, id);
    tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

std::string excerpt(std::string_view text) {
  return fmt::format("'{}{}'", text.substr(0, kExcerptBytes), text.size() > kExcerptBytes ? "..." : "");
}

}  // namespace baton

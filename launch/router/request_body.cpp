#include "launch/router/request_body.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/http/transport/handover_wire.h"

namespace baton::router {
namespace {

constexpr std::string_view kInternalFields[] = {"disaggregate_info", "kv_transfer_params",
                                                http::handover::kMember};

/// Strings without their quotes and ids at a fixed width, so that a longer prompt begins with a shorter one.
void flatten(const Json& value, std::string& bytes) {
  if (value.is_string()) {
    bytes += value.as_string();
  } else if (value.is_int()) {
    for (size_t i = 0; i < kBytesPerToken; ++i) bytes += static_cast<char>(value.as_int() >> 8 * i);
  } else if (value.is_array()) {
    for (const Json& item : value.as_array()) flatten(item, bytes);
  } else if (value.is_object()) {
    for (const auto& [name, member] : value.as_object()) {
      if (name != "cache_control") flatten(member, bytes.append(name));  // clients move it from turn to turn
    }
  }
}

/// Clients send earlier turns back with their keys in any order, and with null ones added.
void flatten_chat(const Json& body, std::string& bytes) {
  for (const char* field : {"system", "tools"}) flatten(body[field], bytes);
  for (const Json& message : body["messages"].as_array()) {
    if (!message.is_object()) flatten(message, bytes);
    for (const char* part : {"role", "content", "tool_calls"}) flatten(message[part], bytes);
  }
}

/// Where the string that opens at `at` ends, after its closing quote.
size_t end_of_string(std::string_view text, size_t at) {
  for (++at; text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return at + 1;
}

/// The comma or brace that ends the member in which `at` lies.
size_t end_of_member(std::string_view text, size_t at) {
  for (int depth = 0; depth > 0 || (text[at] != ',' && text[at] != '}');) {
    if (text[at] == '{' || text[at] == '[') ++depth;
    if (text[at] == '}' || text[at] == ']') --depth;
    at = text[at] == '"' ? end_of_string(text, at) : at + 1;
  }
  return at;
}

bool is_internal_field(std::string_view quoted) {
  const std::string name = quoted.find('\\') == std::string_view::npos
                               ? std::string(quoted.substr(1, quoted.size() - 2))
                               : Json::parse(quoted).as_string();
  return std::ranges::count(kInternalFields, name) > 0;
}

}  // namespace

std::optional<PromptKey> read_prompt_key(std::string_view path, const Json& body, uint64_t seed) {
  if (!path.starts_with("/v1/") || path.ends_with("/count_tokens") || path.ends_with("/input_tokens"))
    return std::nullopt;
  std::string bytes;
  if (const Json& ids = body["prompt_token_ids"]; ids.is_array() && !ids.as_array().empty()) {
    flatten(ids, bytes);
  } else if (body["messages"].is_array()) {
    flatten_chat(body, bytes);
  } else if (!body["prompt"].is_null() || !body["input"].is_null()) {
    for (const char* field : {"instructions", "tools", "prompt", "input"}) flatten(body[field], bytes);
  } else {
    return std::nullopt;
  }
  const Json& salt = body["cache_salt"];
  return PromptKey::of(bytes, salt.is_string() ? std::string_view(salt.as_string()) : "", seed);
}

std::optional<Json> parse_object(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n\xef\xbb\xbf");  // some parsers skip a byte-order mark
  if (first == std::string_view::npos || text[first] != '{') return std::nullopt;
  return Json::parse(text);
}

std::string without_internal_fields(std::string object, const Json& parsed) {
  const auto present = [&](std::string_view name) { return parsed.find(name) != nullptr; };
  if (std::ranges::none_of(kInternalFields, present)) return object;
  const std::string_view text = object;
  std::string kept = "{";
  for (size_t begin = text.find('"'); begin != std::string_view::npos;) {
    const size_t name_end = end_of_string(text, begin), end = end_of_member(text, name_end);
    if (!is_internal_field(text.substr(begin, name_end - begin)))
      kept.append(kept.size() > 1 ? "," : "").append(text.substr(begin, end - begin));
    begin = text.find('"', end);
  }
  return kept + '}';
}

std::string with_member(std::string_view object, std::string_view name, std::string_view value) {
  return fmt::format("{},{}:{}}}", object.substr(0, object.rfind('}')), Json(name).dump(), value);
}

}  // namespace baton::router

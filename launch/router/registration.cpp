#include "launch/router/registration.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "common/address.h"
#include "common/errors.h"

namespace baton::router {
namespace {

constexpr size_t kMaxWordBytes = 128, kMaxProtocols = 16;

std::string as_word(const Json& value, std::string_view field) {
  const std::string& word = value.as_string(field);
  if (word.size() > kMaxWordBytes)
    reject_field(field, "{} has {} bytes; the limit is {}", field, word.size(), kMaxWordBytes);
  return word;
}

std::string optional_word(const Json& body, std::string_view field) {
  return body[field].is_null() ? "" : as_word(body[field], field);
}

/// FastDeploy writes numbers as integers or as strings.
int64_t read_number(const Json& body, std::string_view field, int64_t least, int64_t most,
                    std::optional<int64_t> otherwise = {}) {
  const Json& value = body[field];
  if (value.is_null() && otherwise) return *otherwise;
  int64_t number = 0;
  if (value.is_string()) {
    const std::string text = as_word(value, field);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size())
      reject_field(field, "{} is '{}'; expected an integer", field, text);
  } else {
    number = value.as_int(field);
  }
  if (number < least || number > most)
    reject_field(field, "{} is {}; expected {} to {}", field, number, least, most);
  return number;
}

std::string read_host(const Json& body) {
  const std::string given = as_word(body["host_ip"], "host_ip");
  const std::optional<std::string> host = parse_address(given);
  if (!host || is_wildcard(*host))
    reject_field("host_ip", "host_ip is '{}'; expected the instance's own numeric address", given);
  return *host;
}

std::vector<std::string> read_protocols(const Json& list) {
  if (list.is_null()) return {};
  const Json::Array& items = list.as_array("transfer_protocol");
  if (items.size() > kMaxProtocols)
    reject_field("transfer_protocol", "transfer_protocol has over {} names", kMaxProtocols);
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Json& item : items) names.push_back(as_word(item, "each name in transfer_protocol"));
  return names;
}

}  // namespace

std::string_view name_of(Role role) {
  return role == Role::kMixed ? "mixed" : role == Role::kPrefill ? "prefill" : "decode";
}

Role parse_role(std::string_view name) {
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  for (const Role role : kRoles) {
    if (std::ranges::equal(name, name_of(role), {}, lower)) return role;
  }
  reject_field("role", "role is '{}'; expected mixed, prefill or decode", name);
}

Registration Registration::from_json(const Json& body) {
  body.as_object("the body");
  Registration about;
  about.role = parse_role(as_word(body["role"], "role"));
  about.address.host = read_host(body);
  about.address.port = read_number(body, "port", 1, 65535);
  if (const std::string fingerprint = optional_word(body, "tls_fingerprint"); !fingerprint.empty())
    about.address.tls = {.fingerprint = fingerprint};
  about.replica = read_number(body, "data_parallel_rank", 0, 65535, 0);
  about.connector_port = about.role == Role::kPrefill ? read_number(body, "connector_port", 1, 65535)
                                                      : read_number(body, "connector_port", 0, 65535, 0);
  about.tp_size = read_number(body, "tp_size", 1, 65535, 1);
  about.protocols = read_protocols(body["transfer_protocol"]);
  about.numerics_id = optional_word(body, "numerics_id");
  about.instance_id = optional_word(body, "instance_id");
  about.handover_key = optional_word(body, "handover_key");
  about.paused = !body["paused"].is_null() && body["paused"].as_bool("paused");
  if (!body["cache_tokens"].is_null())
    about.cache_tokens = read_number(body, "cache_tokens", 0, int64_t{1} << 50);
  return about;
}

Json Registration::to_json() const {
  return Json::Object{{"role", name_of(role)},
                      {"host_ip", address.host},
                      {"port", address.port},
                      {"data_parallel_rank", replica},
                      {"connector_port", connector_port},
                      {"tp_size", tp_size},
                      {"transfer_protocol", Json::Array(protocols.begin(), protocols.end())},
                      {"numerics_id", numerics_id},
                      {"instance_id", instance_id},
                      {"cache_tokens", cache_tokens},
                      {"handover_key", handover_key},
                      {"paused", paused},
                      {"tls_fingerprint", address.tls ? address.tls->fingerprint : ""}};
}

std::string Registration::name() const {
  return replica == 0 ? address.text() : fmt::format("{}/{}", address.text(), replica);
}

Json disaggregate_info(const Registration& prefill, const Registration& decode) {
  return Json::Object{{"prefill_ip", prefill.address.host},
                      {"prefill_connector_port", std::to_string(prefill.connector_port)},
                      {"decode_ip", decode.address.host},
                      {"decode_connector_port", std::to_string(decode.connector_port)},
                      {"decode_tp_size", decode.tp_size}};
}

}  // namespace baton::router

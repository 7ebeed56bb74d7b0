#include "engine/http/openai/transfer_fields.h"

#include <algorithm>
#include <charconv>

#include "common/address.h"
#include "common/errors.h"

namespace baton::openai {
namespace {

constexpr std::string_view kInfo = "disaggregate_info", kParams = "kv_transfer_params";
constexpr size_t kMaxHostSize = 253;

bool is_host(std::string_view text) {
  const auto in_a_name = [](unsigned char c) { return std::isalnum(c) || c == '.' || c == '-' || c == '_'; };
  return parse_address(text) ||
         (!text.empty() && text.size() <= kMaxHostSize && std::ranges::all_of(text, in_a_name));
}

/// An object in the request. Faults are reported against the top-level field.
class Members {
 public:
  Members(Fields& fields, std::string_view field) : field_(field), object_(fields.object(field)) {}

  bool has_any() const {
    return !object_.is_null() && std::ranges::any_of(object_.as_object(), [](const auto& member) {
      return !member.second.is_null() && member.second != Json(false);
    });
  }

  bool flag(std::string_view key) const {
    if (!object_[key].is_null() && !object_[key].is_bool()) refuse(key, "a boolean");
    return object_[key] == Json(true);
  }

  PeerAddress peer(std::string_view host_key, std::string_view port_key,
                   const SplitwiseConfig& config) const {
    const Json& host = object_[host_key];
    if (!host.is_string() || !is_host(host.as_string())) refuse(host_key, "an address or a host's name");
    if (config.cluster_key.empty() && !is_loopback(host.as_string()))
      refuse(host_key, "a loopback address, since this instance has no --cluster-key");
    return {parse_address(host.as_string()).value_or(host.as_string()), port(port_key)};
  }

 private:
  /// FastDeploy writes ports as strings.
  int port(std::string_view key) const {
    const Json& value = object_[key];
    const std::string text = value.is_string() ? value.as_string() : value.dump();
    int port = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, port).ptr != end || port < 1 || port > 65535)
      refuse(key, "a port from 1 to 65535");
    return port;
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const {
    const Json& value = object_[key];
    reject_field(field_, "{}.{} must be {}, not {}", field_, key, expected,
                 value.is_null() ? "absent" : excerpt(value.is_string() ? value.as_string() : value.dump()));
  }

  std::string_view field_;
  const Json& object_;
};

void require_role(const SplitwiseConfig& config, std::string_view role, std::string_view field,
                  std::string_view what) {
  if (config.role == role) return;
  reject_field(field, "{} needs an instance with --splitwise-role {}, and this one is {}", what, role,
               config.role);
}

}  // namespace

TransferWish read_transfer_fields(Fields& fields, const SplitwiseConfig& config) {
  const Members info(fields, kInfo), params(fields, kParams);
  const bool remote_decode = params.flag("do_remote_decode"),
             remote_prefill = params.flag("do_remote_prefill");
  if (remote_decode && remote_prefill)
    reject_field(kParams, "{} has both do_remote_decode and do_remote_prefill; expected one", kParams);
  if (info.has_any()) {
    if (remote_decode || remote_prefill)
      reject_field(kParams, "{} cannot be combined with {}", kParams, kInfo);
    if (config.role == "prefill") return {.duplicate = true};
    require_role(config, "decode", kInfo, kInfo);
    return {.prefill = info.peer("prefill_ip", "prefill_connector_port", config)};
  }
  if (remote_prefill) {
    require_role(config, "decode", kParams, "kv_transfer_params.do_remote_prefill");
    return {.prefill = params.peer("remote_host", "remote_port", config)};
  }
  if (remote_decode) {
    require_role(config, "prefill", kParams, "kv_transfer_params.do_remote_decode");
    if (fields.boolean("stream", false))
      reject_field(kParams, "{}.do_remote_decode cannot be streamed", kParams);
  }
  return {.introduce = remote_decode};
}

// No block is named or held: decode asks by tokens, and prefill computes again whatever it has evicted by
// then.
Json introduction(const PeerAddress& engine) {
  return Json::Object{{"do_remote_prefill", true},
                      {"do_remote_decode", false},
                      {"remote_engine_id", fmt::format("{}:{}", engine.host, engine.port)},
                      {"remote_block_ids", Json::Array{}},
                      {"remote_host", engine.host},
                      {"remote_port", engine.port}};
}

}  // namespace baton::openai

// What an instance tells a router about itself: FastDeploy's body for POST /register, and a few fields more.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"
#include "launch/router/address.h"

namespace baton::router {

enum class Role { kMixed, kPrefill, kDecode };
inline constexpr Role kRoles[] = {Role::kMixed, Role::kPrefill, Role::kDecode};

std::string_view name_of(Role role);
/// In any case. Throws InputError.
Role parse_role(std::string_view name);

struct Registration {
  Role role = Role::kMixed;
  Address address;         // of its HTTP server; numeric
  int replica = 0;         // tells apart the engines behind one address
  int connector_port = 0;  // Engine::peer_port
  int tp_size = 1;
  std::vector<std::string> protocols;
  std::string numerics_id;
  std::string instance_id;              // new with each start, so a restart is not taken for a reminder
  std::optional<int64_t> cache_tokens;  // that its prefix cache can hold
  std::string handover_key;             // a secret, new with each start
  bool paused = false;                  // it would hold a request back, or refuse it
  std::string api_key;  // not in the body: the key that it has presented, and is called with in turn

  bool takes_handovers() const { return !handover_key.empty(); }

  /// Unknown fields are ignored. Throws InputError naming the field.
  static Registration from_json(const Json& body);
  Json to_json() const;

  /// "127.0.0.1:8001", and "127.0.0.1:8001/1" for a further replica. No two instances have the same.
  std::string name() const;

  bool operator==(const Registration&) const = default;
};

/// The `disaggregate_info` that has `decode` fetch a prompt's KV from `prefill`.
Json disaggregate_info(const Registration& prefill, const Registration& decode);

}  // namespace baton::router

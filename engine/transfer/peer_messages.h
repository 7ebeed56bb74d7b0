// What a decode engine and a prefill engine say to each other. docs/disaggregation.md spells out the bytes.
// A lease goes by its number alone: its epoch is that of the decode engine's Hello.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "comm/step.h"

namespace baton::peer {

inline constexpr int kVersion = 3;
inline constexpr size_t kMaxRequestIdBytes = 256;

/// Why a decode instance computes a prompt itself.
enum class Fallback : uint8_t { kUnreachable, kMismatch, kRefused, kTimeout, kTransferError, kMalformed };
inline constexpr std::array kFallbackNames{"unreachable", "mismatch",       "refused",
                                           "timeout",     "transfer_error", "malformed"};

/// The first message each way. Decode connects and speaks first.
struct Hello {
  std::string role;
  std::string host;  // where its ranks listen; empty: at the address that the connection comes from
  int timeout_ms = 0;
  uint64_t weights = 0;
  std::string dtype, quantization;
  std::string architecture;  // a hash of the model's settings that its weights do not show
  std::string numerics_id, logprobs_mode;
  PoolDescription pool;

  bool operator==(const Hello&) const = default;
};

/// Asks for the KV of all but the last token of `prompt`, from `first_block` on.
struct Order {
  uint64_t lease = 0;
  int first_block = 0;
  std::vector<Token> prompt;
  std::string cache_salt;
  int64_t priority = 0;
  std::optional<int> prompt_logprobs;
  std::string request_id;  // only to be logged
};

struct Cancel {
  uint64_t lease = 0;
  std::optional<Fallback> fallback;  // unset: the request was aborted or preempted
};

/// Decode lists the leases that it still waits for, and prefill answers with those that it is working on.
struct Renewal {
  std::vector<uint64_t> leases;
};

/// Every rank of prefill has sent its part, and the blocks were held until then.
struct Done {
  uint64_t lease = 0;
  int cached_tokens = 0;
  std::vector<ScoredToken> prompt_logprobs;
};

struct Refusal {
  uint64_t lease = 0;
  Fallback fallback = Fallback::kRefused;
  std::string cause;
};

using Message = std::variant<Hello, Order, Cancel, Renewal, Done, Refusal>;

std::string encode(const Message& message);

/// The version that a message is written in, which every version can read. Both throw InputError for bytes
/// that are no message.
int version_of(std::string_view bytes);
/// Also throws for another version, and for a field that is wrong whatever the model and the lease.
Message decode(std::string_view bytes);

}  // namespace baton::peer

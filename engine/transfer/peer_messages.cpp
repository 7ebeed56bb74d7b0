#include "engine/transfer/peer_messages.h"

#include <algorithm>
#include <cmath>

#include "comm/kv_transfer_wire.h"
#include "comm/scored_token_wire.h"
#include "common/address.h"
#include "common/errors.h"

namespace baton::peer {

BATON_WIRE_FIELDS(Hello, role, host, timeout_ms, weights, dtype, quantization, architecture, numerics_id,
                  logprobs_mode, pool)
BATON_WIRE_FIELDS(Order, lease, first_block, prompt, cache_salt, priority, prompt_logprobs, request_id)
BATON_WIRE_FIELDS(Cancel, lease, fallback)
BATON_WIRE_FIELDS(Renewal, leases)
BATON_WIRE_FIELDS(Done, lease, cached_tokens, prompt_logprobs)
BATON_WIRE_FIELDS(Refusal, lease, fallback, cause)

namespace {

constexpr std::string_view kMagic = "BTNP";
constexpr size_t kMaxName = 256, kMaxCause = 4096, kMaxRanks = 1024, kMaxLayers = 4096;
/// Its lists are checked only once they have been read, and take twenty times their bytes in memory.
constexpr size_t kMaxHelloBytes = size_t{1} << 20;

void require(bool holds, std::string_view what) {
  if (!holds) reject("malformed message: {}", what);
}

void check(Fallback fallback) {
  require(static_cast<size_t>(fallback) < kFallbackNames.size(), "an unknown reason for a fallback");
}

void check(const RankEndpoint& rank, const std::vector<CacheLayerShape>& layers) {
  require(rank.port > 0 && rank.port <= 65535, "a rank's port is out of range");
  require(rank.host.empty() || parse_address(rank.host) == rank.host, "a rank's host is no numeric address");
  require(rank.protocols.size() <= kTransferProtocolNames.size(), "a rank has too many protocols");
  for (const TransferProtocol protocol : rank.protocols) {
    require(static_cast<size_t>(protocol) < kTransferProtocolNames.size(), "an unknown transfer protocol");
  }
  require(rank.heads.size() == layers.size(), "a rank's heads do not match the layers");
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const auto [begin, end] = rank.heads[layer];
    require(0 <= begin && begin <= end && end <= layers[layer].heads, "a rank's heads are out of range");
  }
}

void check(const PoolDescription& pool) {
  require(pool.block_size > 0, "the block size is not positive");
  require(!pool.layers.empty() && pool.layers.size() <= kMaxLayers, "the count of layers is out of range");
  require(!pool.ranks.empty() && pool.ranks.size() <= kMaxRanks, "the count of ranks is out of range");
  for (const RankEndpoint& rank : pool.ranks) check(rank, pool.layers);
  for (size_t layer = 0; layer < pool.layers.size(); ++layer) {
    require(pool.layers[layer].dtype.size() <= kMaxName, "a layer's type has too long a name");
    int held = 0;
    for (const RankEndpoint& rank : pool.ranks) {
      if (rank.heads[layer].begin <= held) held = std::max(held, rank.heads[layer].end);
    }
    require(held == pool.layers[layer].heads, "no rank holds one of the heads");
  }
}

void check(const Hello& hello) {
  for (const std::string* name : {&hello.role, &hello.dtype, &hello.quantization, &hello.architecture,
                                  &hello.numerics_id, &hello.logprobs_mode, &hello.pool.layout}) {
    require(name->size() <= kMaxName, "a name in the handshake is too long");
  }
  require(hello.host.empty() || parse_address(hello.host) == hello.host, "the host is no numeric address");
  require(hello.timeout_ms > 0, "the timeout is not positive");
  check(hello.pool);
}

void check(const Order& order) {
  require(order.lease > 0, "a lease has the number 0");
  require(order.first_block >= 0, "the first block is negative");
  require(order.prompt_logprobs.value_or(0) >= 0, "prompt_logprobs is negative");
  require(order.request_id.size() <= kMaxRequestIdBytes, "the request id is too long");
}

void check(const Cancel& cancel) {
  if (cancel.fallback) check(*cancel.fallback);
}

void check(const Renewal& /*renewal*/) {}

void check(const Done& done) {
  require(done.cached_tokens >= 0, "cached_tokens is negative");
  const auto is_nan = [](const auto& entry) { return std::isnan(entry.logprob); };
  for (const ScoredToken& scored : done.prompt_logprobs) {
    require(!is_nan(scored) && std::ranges::none_of(scored.top, is_nan), "a logprob is not a number");
  }
}

void check(const Refusal& refusal) {
  check(refusal.fallback);
  require(refusal.cause.size() <= kMaxCause, "a refusal's cause is too long");
}

}  // namespace

std::string encode(const Message& message) {
  return std::string(kMagic) + static_cast<char>(kVersion) + wire::encode(message);
}

int version_of(std::string_view bytes) {
  require(bytes.starts_with(kMagic) && bytes.size() > kMagic.size(), "it is not one of baton's");
  return static_cast<uint8_t>(bytes[kMagic.size()]);
}

Message decode(std::string_view bytes) {
  require(version_of(bytes) == kVersion, "the version has changed since the handshake");
  bytes.remove_prefix(kMagic.size() + 1);
  size_t kind = 0;
  wire::Reader(bytes).get(kind);
  require(kind != Message(Hello{}).index() || bytes.size() <= kMaxHelloBytes, "the handshake is too long");
  auto message = wire::decode<Message>(bytes);
  std::visit([](const auto& held) { check(held); }, message);
  return message;
}

}  // namespace baton::peer

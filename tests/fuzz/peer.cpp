// Bytes from another process. An input's first byte says what they claim to be.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "cache_manager/transfer/handshake.h"
#include "cache_manager/transfer/leases.h"
#include "comm/peer_session.h"
#include "comm/step_codec.h"
#include "engine/transfer/pairing.h"
#include "tests/fuzz/target.h"

namespace baton::fuzz {
namespace {

using namespace transfer;

constexpr uint64_t kEpoch = 7, kHeadBytes = 4;
constexpr int kBlocks = 6, kHeldHeads = 2;
constexpr uint64_t kBlockBytes = kHeldHeads * kHeadBytes, kLayerBytes = kBlocks * kBlockBytes;
constexpr uint64_t kPoolBytes = 2 * kLayerBytes;
const CacheLayerShape kShape{.dtype = "bf16", .heads = 4, .head_dim = 2, .head_bytes = kHeadBytes};
const RankCache kCache{.blocks = kBlocks,
                       .block_size = 16,
                       .layout = "plain",
                       .layers = {{kShape, 0, {2, 4}, {2, 4}}, {kShape, kLayerBytes, {2, 4}, {2, 4}}}};
const PoolDescription kPool{.epoch = kEpoch,
                            .block_size = 16,
                            .layout = "plain",
                            .layers = {kShape, kShape},
                            .ranks = {{1, {{0, 3}, {0, 3}}, {TransferProtocol::kTcp}, "::1"},
                                      {2, {{3, 4}, {3, 4}}, {TransferProtocol::kIpc}}}};
const peer::Hello kHello{.role = "prefill", .host = "127.0.0.1", .timeout_ms = 100, .pool = kPool};

/// Bytes may spell a number at length, so it is what we write that must come back unchanged.
template <class Decode, class Encode>
bool round_trips(std::string_view bytes, const Decode& decode, const Encode& encode) {
  std::string written;
  if (!takes([&] { written = encode(decode(bytes)); })) return false;
  BATON_CHECK(written.size() <= bytes.size() && encode(decode(written)) == written);
  return true;
}

template <class Message>
bool run_step(std::string_view bytes) {
  return round_trips(bytes, decode_message<Message>, [](const Message& m) { return encode_message(m); });
}

bool run_engine_message(std::string_view bytes) {
  Pairing pairing;
  const bool pairs = takes([&] { pairing = pair_with(bytes, kHello, Side::kPrefill, "a peer"); });
  takes([&] { pair_with(bytes, kHello, Side::kDecode, "a peer"); });
  if (pairs && takes([&] { check_receiver(kCache, pairing.theirs.pool); })) {
    std::vector<int> owed(kCache.layers.size());
    for (const RankEndpoint& rank : pairing.theirs.pool.ranks) {
      for (size_t layer = 0; const HeadRange heads : heads_between(kCache, rank))
        owed[layer++] += size_of(heads);
    }
    BATON_CHECK(std::ranges::min(owed) >= kHeldHeads);
  }
  return round_trips(bytes, peer::decode, peer::encode);
}

std::string output_of(PeerSession& session) {
  std::string bytes;
  for (const std::string& frame : session.take_output()) bytes += frame;
  return bytes;
}

/// Nobody gets a message through without the key.
bool run_stranger(std::string_view bytes) {
  const PeerChannelOptions options{.cluster_key = "key"};
  for (const auto side : {PeerSession::Side::kCaller, PeerSession::Side::kListener}) {
    PeerSession session(side, options, {});
    const size_t cut = bytes.size() / 3;
    BATON_CHECK(session.receive(bytes.substr(0, cut), {}).empty());
    BATON_CHECK(session.receive(bytes.substr(cut), {}).empty() && !session.proven());
  }
  return true;
}

/// `noise` is laid over an open session's frames. What still arrives is the start of what was sent.
bool run_noise(std::string_view noise) {
  const PeerChannelOptions options{.cluster_key = "key", .max_message_bytes = 100};
  PeerSession caller(PeerSession::Side::kCaller, options, {});
  PeerSession listener(PeerSession::Side::kListener, options, {});
  while (!caller.proven()) {
    listener.receive(output_of(caller), {});
    caller.receive(output_of(listener), {});
  }
  const std::vector<std::string> sent{"first", "", "third"};
  caller.tick(caller.next_tick());
  for (const std::string& message : sent) caller.send(message);
  std::string bytes = output_of(caller);
  for (size_t i = 0; i < std::min(bytes.size(), noise.size()); ++i) bytes[i] ^= noise[i];
  bytes += noise.substr(std::min(bytes.size(), noise.size()));
  const std::vector<std::string> got = listener.receive(bytes, {});
  BATON_CHECK(std::ranges::mismatch(got, sent).in1 == got.end());
  return got == sent;
}

/// A link on which `bytes` have come, and then the end.
struct FedLink {
  explicit FedLink(std::string_view bytes) {
    int ends[2];
    BATON_CHECK(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    far_end = FileDescriptor(ends[1]);
    BATON_CHECK(::write(ends[1], bytes.data(), bytes.size()) >= 0 && ::shutdown(ends[1], SHUT_WR) == 0);
    link.emplace(FileDescriptor(ends[0]), std::chrono::minutes(1));
  }

  FileDescriptor far_end;
  std::optional<Link> link;
};

bool run_handshake(std::string_view bytes) {
  FedLink fed(bytes);
  try {
    BATON_CHECK(!takes([&] { admit(*fed.link, "key", kEpoch, 0); }));
  } catch (const LinkError&) {
    return false;
  }
  return true;
}

/// As an InboundLink does, but it only counts the writes of each byte of the pool.
void take_shipment(const Shipment& shipment, Leases& leases, std::vector<int>& writes) {
  leases.await(shipment, {});
  std::vector<Leases::Visit> visits(shipment.size());
  std::vector<std::span<const BlockId>> blocks;
  for (size_t i = 0; i < shipment.size(); ++i) {
    visits[i] = {.parcel = &shipment[i], .fence = [] {}};
    const bool entered = leases.enter(visits[i]).empty();
    BATON_CHECK(entered == (visits[i].lease != nullptr));
    blocks.push_back(visits[i].blocks);
  }
  const Pieces pieces(kCache, shipment, blocks);
  for (const Extents& piece : pieces.extents) {
    for (const auto [offset, bytes] : piece) {
      for (uint64_t i = 0; i < bytes; ++i) ++writes.at(offset + i);
    }
  }
  for (size_t i = 0; i < shipment.size(); ++i) {
    if (visits[i].lease) leases.leave(visits[i], TransferProtocol::kTcp, pieces.parcel_bytes[i]);
  }
}

/// A sender writes only leased blocks, no byte twice, and all of a lease that is reported as filled.
bool run_shipments(std::string_view bytes) {
  const LeaseGrant grants[] = {{{kEpoch, 2}, 1, {BlockId{4}, BlockId{0}, BlockId{1}}},
                               {{kEpoch, 3}, 0, {BlockId{3}}}};
  std::vector<LeaseId> filled;
  const RankContext rank{.cache = kCache, .epoch = kEpoch, .report = [&](const TransferReport& report) {
                           if (report.error.empty()) filled.push_back(report.lease);
                         }};
  Leases leases(rank);
  leases.apply({}, grants, nullptr);
  std::vector<int> writes(kPoolBytes);
  FedLink fed(bytes);
  try {
    for (Shipment shipment; takes([&] { shipment = fed.link->receive<Shipment>(kLargestList); });)
      take_shipment(shipment, leases, writes);
  } catch (const LinkError&) {  // NOLINT(bugprone-empty-catch): every link ends so
  }
  for (uint64_t byte = 0; byte < kPoolBytes; ++byte) {
    const auto block = static_cast<BlockId>(byte % kLayerBytes / kBlockBytes);
    int least = 0, most = 0;
    for (const LeaseGrant& grant : grants) {
      if (std::ranges::count(grant.blocks, block) == 0) continue;
      least = static_cast<int>(std::ranges::count(filled, grant.lease));
      most = 1;
    }
    BATON_CHECK(least <= writes[byte] && writes[byte] <= most);
  }
  return !filled.empty();
}

/// Over IPC and RDMA, a peer says where in its pool a piece lies.
bool run_extents(std::string_view bytes) {
  const Extents ours{{0, 10}, {20, 6}};
  Extents theirs;
  if (!takes([&] { check_extents(theirs = wire::decode<Extents>(bytes), kPoolBytes, total_bytes(ours)); }))
    return false;
  uint64_t moved = 0;
  for (const Move& move : pair_up(theirs, ours)) {
    BATON_CHECK(move.from < kPoolBytes && move.bytes <= kPoolBytes - move.from);
    moved += move.bytes;
  }
  BATON_CHECK(moved == total_bytes(ours) && split(theirs, 5).size() == 4);
  return true;
}

bool run(std::string_view input) {
  if (input.empty()) return false;
  switch (const std::string_view rest = input.substr(1); input[0]) {
    case 'S': return run_step<StepRequest>(input);
    case 'M': return run_step<StepMasks>(input);
    case 'O': return run_step<ModelRunnerOutput>(input);
    case 's': return run_stranger(rest);
    case 'n': return run_noise(rest);
    case 'h': return run_handshake(rest);
    case 'k': return run_shipments(rest);
    case 'e': return run_extents(rest);
    default: return run_engine_message(input);
  }
}

template <class... Messages>
std::string link_frames(const Messages&... messages) {
  FedLink fed("");
  (fed.link->send_frame(messages), ...);
  std::string bytes(4096, '\0');
  bytes.resize(::read(fed.far_end.get(), bytes.data(), bytes.size()));
  return bytes;
}

std::vector<std::string> seeds() {
  const ScoredToken scored{5, -0.5F, 2, {{4, -0.25F}, {5, -0.5F}}};
  const LeaseId lease{kEpoch, 2};
  const std::vector blocks{BlockId{1}, BlockId{300}};
  const StepRequest step{
      .transfers = {{lease}, {{lease, 1, blocks}}, {lease}, {{lease, "::1", kPool}}, {{lease, 1, blocks}}},
      .released = {SequenceId{3}},
      .admitted = {{.tokens = {1, 2},
                    .sampling = {.logit_bias = {{1, 2}}, .bad_words = {{3}}, .logprobs = 2}}},
      .copies = {{}},
      .runs = {{.count = 2, .new_blocks = blocks, .drafts = {4}, .given_logits = {1}}}};
  const std::vector<HeadRange> both{{2, 4}, {2, 4}}, first{{2, 3}, {2, 3}}, second{{3, 4}, {3, 4}};
  const std::string nonce(32, 'a'), proof(64, 'b');
  const PeerChannelOptions options;
  PeerSession caller(PeerSession::Side::kCaller, options, {});
  PeerSession listener(PeerSession::Side::kListener, options, {});
  caller.receive(output_of(listener), {});
  return {
      encode_message(step),
      encode_message(StepMasks{1, {{1, 2}, {}}}),
      encode_message(ModelRunnerOutput{.runs = {{.tokens = {scored}, .prompt = {scored}, .logits = {1}}}}),
      peer::encode(kHello),
      peer::encode(peer::Order{2, 1, {1, 2, 300}, "salt", -1, 2}),
      peer::encode(peer::Cancel{2, peer::Fallback::kTimeout}),
      peer::encode(peer::Renewal{{2, 3}}),
      peer::encode(peer::Done{2, 16, {scored}}),
      peer::encode(peer::Refusal{2, peer::Fallback::kRefused, "full"}),
      "s" + output_of(caller),
      "n" + std::string(300, '\0'),
      "h" + link_frames(wire::encode(std::pair(std::string("baton-kv"), std::pair(1, nonce))),
                        wire::encode(kEpoch) + std::string(3, '\0') + wire::encode(proof)),
      "k" + link_frames(wire::encode(Shipment{{lease, 1, 3, true, both}})),
      "k" + link_frames(wire::encode(Shipment{{lease, 1, 1, false, both}, {{kEpoch, 3}, 0, 1, true, both}}),
                        wire::encode(Shipment{{lease, 2, 2, true, first}, {lease, 2, 2, true, second}})),
      "e" + wire::encode(Extents{{80, 12}, {3, 4}})};
}

}  // namespace

const Target kPeer{run, seeds};

}  // namespace baton::fuzz

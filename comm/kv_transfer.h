// What an engine and its workers tell each other about KV that moves between instances.
//
// The receiving engine grants a lease on some of its blocks, and the sending engine names only positions. So
// a peer can never name a block, and a receiver ends a lease alone, without waiting for a sender that may be
// dead.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "common/ids.h"

namespace baton {

/// Best first.
enum class TransferProtocol : uint8_t { kIpc, kRdma, kTcp };
inline constexpr std::array kTransferProtocolNames{"ipc", "rdma", "tcp"};

struct LeaseId {
  uint64_t epoch = 0;   // PoolDescription::epoch of the receiver
  uint64_t number = 0;  // from 1; a receiver grants them in rising order, and never twice

  auto operator<=>(const LeaseId&) const = default;
};

struct HeadRange {
  int begin = 0, end = 0;

  bool operator==(const HeadRange&) const = default;
};

struct CacheLayerShape {
  std::string dtype;
  int heads = 0, head_dim = 0, window = 0;  // heads: the model's, over all ranks
  uint64_t head_bytes = 0;                  // one head of one block

  bool operator==(const CacheLayerShape&) const = default;
};

/// Where one rank's messager listens.
struct RankEndpoint {
  int port = 0;
  std::vector<HeadRange> heads;             // for each cache layer; neighbouring ranks may overlap
  std::vector<TransferProtocol> protocols;  // those that are allowed and that work here
  std::string host;  // numeric; empty unless the rank is on another host than its engine

  bool operator==(const RankEndpoint&) const = default;
};

/// An instance's KV pool, as a peer must know it. Two can exchange KV if block_size, layout and layers agree.
struct PoolDescription {
  uint64_t epoch = 0;  // random, and new with each set of workers
  int block_size = 0;
  std::string layout;  // names the order of the bytes in a head of a block
  std::vector<CacheLayerShape> layers;
  std::vector<RankEndpoint> ranks;

  bool operator==(const PoolDescription&) const = default;
};

/// Lets a peer fill `blocks`, which are a sequence's blocks from index `first_block` on.
struct LeaseGrant {
  LeaseId lease;
  int first_block = 0;
  std::vector<BlockId> blocks;

  bool operator==(const LeaseGrant&) const = default;
};

/// Comes before a lease's first KvSend, in the same step or an earlier one.
struct ExportStart {
  LeaseId lease;
  std::string host;  // a numeric address at which the receiver's ranks listen
  PoolDescription receiver;

  bool operator==(const ExportStart&) const = default;
};

/// Sends a sequence's blocks from index `first_block` on, each layer as soon as this step has written it.
/// A lease's sends follow each other without a gap. The engine holds the blocks until the lease has been
/// reported, or cancelled.
struct KvSend {
  LeaseId lease;
  int first_block = 0;
  std::vector<BlockId> blocks;
  bool last = false;

  bool operator==(const KvSend&) const = default;
};

/// Part of a step. A rank applies it in the order of its members, after all earlier steps have ended and
/// before this one touches a block. A lease that is closed or cancelled may be unknown, or over already.
struct TransferOrders {
  /// After this no write of these leases can land, so the same step may reuse their blocks. Every granted
  /// lease is closed in the end, also one that has been filled.
  std::vector<LeaseId> closed;
  std::vector<LeaseGrant> granted;
  /// The same step may reuse their blocks, so the engine must ignore any later report of them.
  std::vector<LeaseId> cancelled;
  std::vector<ExportStart> started;
  std::vector<KvSend> sends;

  bool empty() const {
    return closed.empty() && granted.empty() && cancelled.empty() && started.empty() && sends.empty();
  }
  bool operator==(const TransferOrders&) const = default;
};

/// Each rank reports each lease at most once, at any time. Without an error, a sending rank's part has been
/// acknowledged, and a receiving rank's part is all in place and visible to its next step. A rank that has no
/// part reports too. Over IPC the receiver reads the sender's blocks, so what it got holds only if the
/// sending engine also says that it kept them until all its ranks had reported.
struct TransferReport {
  LeaseId lease;
  bool sent = false;  // by a sending rank; otherwise by a receiving one
  int rank = 0;
  std::vector<std::pair<TransferProtocol, uint64_t>> bytes;  // of KV
  std::string error;
};

}  // namespace baton

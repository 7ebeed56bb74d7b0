// What one step sends over one link:
//
//   sender     Shipment             each piece, as its manager moves it
//   receiver             Verdicts                                         Verdicts
#pragma once

#include <string>
#include <vector>

#include "cache_manager/transfer/reshard.h"
#include "comm/kv_transfer_wire.h"
#include "common/futex.h"

namespace baton::transfer {

/// Some heads of the blocks [first_block, first_block + blocks) of a lease's sequence.
struct Parcel {
  LeaseId lease;
  int first_block = 0, blocks = 0;
  bool last = false;
  std::vector<HeadRange> heads;  // for each cache layer
};
BATON_WIRE_FIELDS(Parcel, lease, first_block, blocks, last, heads)

using Shipment = std::vector<Parcel>;
/// For each parcel, why it is refused; or empty.
using Verdicts = std::vector<std::string>;

/// The most bytes that a Shipment or its Verdicts may take.
inline constexpr size_t kLargestList = size_t{4} << 20;

/// A shipment's pieces in the order in which they travel: layer by layer, and in each parcel by parcel. Both
/// sides list them alike, each for its own blocks.
struct Pieces {
  /// `blocks` is by parcel, and empty for a parcel that was refused.
  Pieces(const RankCache& cache, const Shipment& shipment, std::span<const std::span<const BlockId>> blocks);

  std::vector<Extents> extents;
  std::vector<int> layer, parcel;      // of each piece
  std::vector<uint64_t> parcel_bytes;  // by parcel
};

/// Puts a shipment that has just been moved in the timeline, if there is one.
void trace_shipment(std::string_view name, Clock::time_point began, const Shipment& shipment,
                    const Pieces& pieces, TransferProtocol protocol);

/// What a rank's report of a lease will say, so far.
void count_bytes(TransferReport& report, TransferProtocol protocol, uint64_t bytes);

}  // namespace baton::transfer

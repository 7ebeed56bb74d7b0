#include "cache_manager/transfer/shipment.h"

#include <algorithm>
#include <numeric>

#include "common/timeline.h"

namespace baton::transfer {

Pieces::Pieces(const RankCache& cache, const Shipment& shipment,
               std::span<const std::span<const BlockId>> blocks)
    : parcel_bytes(shipment.size()) {
  for (size_t l = 0; l < cache.layers.size(); ++l) {
    for (size_t p = 0; p < shipment.size(); ++p) {
      if (blocks[p].empty() || size_of(shipment[p].heads[l]) == 0) continue;
      extents.push_back(extents_of(cache.layers[l], shipment[p].heads[l], blocks[p]));
      layer.push_back(static_cast<int>(l));
      parcel.push_back(static_cast<int>(p));
      parcel_bytes[p] += total_bytes(extents.back());
    }
  }
}

void trace_shipment(std::string_view name, Clock::time_point began, const Shipment& shipment,
                    const Pieces& pieces, TransferProtocol protocol) {
  if (!timeline::enabled()) return;
  Json::Array leases;
  for (const Parcel& parcel : shipment) leases.emplace_back(parcel.lease.number);
  timeline::flight(name, began,
                   {{"protocol", kTransferProtocolNames.at(static_cast<size_t>(protocol))},
                    {"bytes", std::reduce(pieces.parcel_bytes.begin(), pieces.parcel_bytes.end())},
                    {"leases", std::move(leases)}});
}

void count_bytes(TransferReport& report, TransferProtocol protocol, uint64_t bytes) {
  if (bytes == 0) return;
  const auto known = std::ranges::find(report.bytes, protocol, [](const auto& entry) { return entry.first; });
  if (known == report.bytes.end()) {
    report.bytes.emplace_back(protocol, bytes);
  } else {
    known->second += bytes;
  }
}

}  // namespace baton::transfer

#include "cache_manager/transfer/exporter.h"

#include <algorithm>

#include "common/address.h"
#include "common/errors.h"

namespace baton::transfer {

/// This rank's part of one lease, from its start to its one report.
class Exporter::Export final : public Consignor {
 public:
  struct Share {
    Destination destination;
    std::vector<HeadRange> heads;
  };
  std::vector<Share> shares;

  Export(const RankContext& rank, LeaseId lease)
      : rank_(rank), report_{.lease = lease, .sent = true, .rank = rank.cache.rank} {}

  /// Before a send's parcels, one for each share, are posted.
  void expect_parcels(bool last) {
    const std::lock_guard lock(mutex_);
    under_way_ += shares.size();
    complete_ = last;
    if (complete_ && under_way_ == 0) finish({});
  }

  void cancel() {
    const std::lock_guard lock(mutex_);
    over_ = true;
  }

  bool waiting() const override { return !over_; }

  void delivered(TransferProtocol protocol, uint64_t bytes) override {
    const std::lock_guard lock(mutex_);
    count_bytes(report_, protocol, bytes);
    if (--under_way_ == 0 && complete_) finish({});
  }

  void failed(const std::string& error) override {
    const std::lock_guard lock(mutex_);
    finish(error);
  }

 private:
  void finish(const std::string& error) {
    if (over_.exchange(true)) return;
    report_.error = error;
    rank_.report(report_);
  }

  const RankContext& rank_;
  std::mutex mutex_;
  TransferReport report_;
  size_t under_way_ = 0;
  bool complete_ = false;
  std::atomic<bool> over_ = false;
};

namespace {

/// With each lease's sends joined into one.
std::vector<KvSend> joined(std::span<const KvSend> sends) {
  std::vector<KvSend> all;
  for (const KvSend& send : sends) {
    const auto earlier = std::ranges::find(all, send.lease, &KvSend::lease);
    if (earlier == all.end()) {
      all.push_back(send);
      continue;
    }
    BATON_CHECK(!earlier->last && earlier->first_block + std::ssize(earlier->blocks) == send.first_block);
    earlier->blocks.insert(earlier->blocks.end(), send.blocks.begin(), send.blocks.end());
    earlier->last = send.last;
  }
  return all;
}

std::string reachable(const std::string& named, const RankContext& rank) {
  const std::optional<std::string> host = parse_address(named);
  if (!host) reject("the receiver's host, '{}', is not a numeric address", named);
  if (rank.cluster_key.empty() && !is_loopback(*host))
    reject("sending KV to {} needs a --cluster-key", *host);
  return *host;
}

}  // namespace

Exporter::Exporter(const RankContext& rank)
    : rank_(rank), layers_(static_cast<int>(rank.cache.layers.size())) {}

void Exporter::apply(const TransferOrders& orders) {
  for (const LeaseId& lease : orders.cancelled) {
    if (const auto found = exports_.find(lease); found != exports_.end()) found->second->cancel();
  }
  std::erase_if(exports_, [](const auto& entry) { return !entry.second->waiting(); });
  std::erase_if(routes_, [](const auto& entry) {
    return entry.second.link->state() == OutboundLink::State::kUnconnected;
  });
  for (const ExportStart& each : orders.started) {
    if (std::ranges::count(orders.cancelled, each.lease) == 0) start(each);
  }
  if (orders.sends.empty()) return;

  std::map<Destination, std::vector<Consignment::Item>> items;
  for (const KvSend& send : joined(orders.sends)) {
    for (const BlockId block : send.blocks)
      BATON_CHECK(block >= BlockId{0} && block < BlockId{rank_.cache.blocks});
    const auto found = exports_.find(send.lease);
    if (found == exports_.end() || !found->second->waiting()) continue;
    found->second->expect_parcels(send.last);
    for (const auto& [destination, heads] : found->second->shares) {
      const Parcel parcel{send.lease, send.first_block, static_cast<int>(send.blocks.size()), send.last,
                          heads};
      items[destination].push_back({parcel, send.blocks, found->second});
    }
  }
  const std::shared_ptr<const LayerSignal::Step> step = layers_.begin_step();
  for (const auto& [destination, its_items] : items) {
    try {
      link_to(destination).post({step, its_items});
    } catch (const std::runtime_error& error) {
      for (const Consignment::Item& item : its_items) item.consignor->failed(error.what());
    }
  }
}

void Exporter::start(const ExportStart& start) {
  const auto made = std::make_shared<Export>(rank_, start.lease);
  if (!exports_.emplace(start.lease, made).second) return;
  try {
    check_receiver(rank_.cache, start.receiver);
    for (int rank = 0; rank < std::ssize(start.receiver.ranks); ++rank) {
      const RankEndpoint& endpoint = start.receiver.ranks[rank];
      std::vector<HeadRange> heads = heads_between(rank_.cache, endpoint);
      if (heads.empty()) continue;
      const std::string host = reachable(endpoint.host.empty() ? start.host : endpoint.host, rank_);
      made->shares.push_back({{host, endpoint.port, start.receiver.epoch, rank, endpoint.protocols}, heads});
    }
    if (made->shares.size() > kMostLinks) reject("the receiver has {} ranks", start.receiver.ranks.size());
  } catch (const InputError& error) {
    made->failed(error.what());
  }
}

OutboundLink& Exporter::link_to(const Destination& destination) {
  auto route = routes_.find(destination);
  if (route == routes_.end()) {
    if (routes_.size() >= kMostLinks) {
      const auto busy = [](const auto& entry) {
        return entry.second.link->state() == OutboundLink::State::kBusy;
      };
      const auto oldest = std::ranges::min_element(routes_, {}, [&](const auto& entry) {
        return busy(entry) ? Deadline::max() : entry.second.last_used;
      });
      if (busy(*oldest)) throw LinkError(fmt::format("all of the sender's {} links are busy", kMostLinks));
      routes_.erase(oldest);
    }
    route = routes_.emplace(destination, Route{std::make_unique<OutboundLink>(rank_, layers_, destination)})
                .first;
  }
  route->second.last_used = Clock::now();
  return *route->second.link;
}

}  // namespace baton::transfer

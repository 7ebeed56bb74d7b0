#include "cache_manager/transfer/outbound_link.h"

#include <algorithm>

#include "cache_manager/transfer/handshake.h"
#include "common/errors.h"
#include "common/log.h"

namespace baton::transfer {
namespace {

constexpr size_t kMostQueued = 4096;
constexpr int kMostAttempts = 3;
constexpr size_t kLongestVerdict = 1024;

/// Returns whether nothing is left.
bool drop_unwanted(Consignment& consignment) {
  std::erase_if(consignment.items, [](const Consignment::Item& item) { return !item.consignor->waiting(); });
  return consignment.items.empty();
}

}  // namespace

OutboundLink::OutboundLink(const RankContext& rank, const LayerSignal& layers, Destination destination)
    : rank_(rank),
      layers_(layers),
      destination_(std::move(destination)),
      name_(fmt::format("rank {} at {} port {}", destination_.rank, destination_.host, destination_.port)),
      thread_([this] { run(); }) {}

OutboundLink::~OutboundLink() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  if (link_) link_->shut_down();
  bell_.ring();
}

void OutboundLink::post(Consignment consignment) {
  std::unique_lock lock(mutex_);
  if (queue_.size() >= kMostQueued) {
    lock.unlock();
    return fail(consignment, fmt::format("{} steps are waiting for it", kMostQueued));
  }
  queue_.push_back(std::move(consignment));
  bell_.ring();
}

OutboundLink::State OutboundLink::state() const {
  const std::lock_guard lock(mutex_);
  if (busy_ || !queue_.empty()) return State::kBusy;
  return link_ ? State::kIdle : State::kUnconnected;
}

void OutboundLink::run() {
  while (std::optional<Consignment> consignment = next()) {
    try {
      deliver(*consignment);
    } catch (const std::exception& error) {
      disconnect(error.what());
      // Those behind it would each wait as long, for the same answer.
      std::unique_lock lock(mutex_);
      if (stopping_) break;
      const std::deque<Consignment> behind = std::exchange(queue_, {});
      lock.unlock();
      log::warning("cannot send KV to {}: {}", name_, error.what());
      fail(*consignment, error.what());
      for (const Consignment& each : behind) fail(each, error.what());
    }
  }
  sender_.reset();
}

std::optional<Consignment> OutboundLink::next() {
  for (;;) {
    {
      const std::lock_guard lock(mutex_);
      if (stopping_) return {};
      busy_ = !queue_.empty();
      if (busy_) {
        Consignment first = std::move(queue_.front());
        queue_.pop_front();
        return first;
      }
    }
    // Between shipments a receiver has nothing to say but goodbye.
    if (bell_.wait_for(link_ ? link_->descriptor() : -1)) disconnect("the link was idle");
  }
}

void OutboundLink::deliver(Consignment& consignment) {
  size_t leases = 0;
  for (int attempt = 1; !drop_unwanted(consignment); ++attempt) {
    // An attempt that was lost to one lease's fence does not count against the others.
    if (std::exchange(leases, consignment.items.size()) != consignment.items.size()) attempt = 1;
    if (!link_) connect();
    try {
      return ship(consignment);
    } catch (const std::exception& error) {
      // A receiver closes a link to fence one lease, and the others should not suffer for it.
      if (attempt == kMostAttempts || !link_->ended()) throw;
      log::debug("the KV link to {} has ended, and is made again: {}", name_, error.what());
      disconnect(error.what());
    }
  }
}

void OutboundLink::ship(const Consignment& consignment) {
  const std::vector<Consignment::Item>& items = consignment.items;
  const Clock::time_point began = Clock::now();
  Shipment shipment;
  for (const Consignment::Item& item : items) shipment.push_back(item.parcel);
  link_->send(shipment);

  const Verdicts admitted = hear_verdicts(items.size());
  std::vector<std::span<const BlockId>> blocks(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    if (admitted[i].empty()) {
      blocks[i] = items[i].blocks;
    } else {
      items[i].consignor->failed(admitted[i]);
    }
  }

  const Pieces pieces(rank_.cache, shipment, blocks);
  if (!pieces.extents.empty()) sender_->begin(pieces.extents);
  for (size_t i = 0; i < pieces.extents.size(); ++i) {
    while (!layers_.wait(*consignment.step, pieces.layer[i], rank_.next_sign_of_life())) link_->hold_on();
    sender_->send(i, pieces.extents[i]);
  }

  const Verdicts received = hear_verdicts(items.size());
  trace_shipment("send KV", began, shipment, pieces, protocol_);
  for (size_t i = 0; i < items.size(); ++i) {
    if (!admitted[i].empty()) continue;
    if (received[i].empty()) {
      items[i].consignor->delivered(protocol_, pieces.parcel_bytes[i]);
    } else {
      items[i].consignor->failed(received[i]);
    }
  }
}

Verdicts OutboundLink::hear_verdicts(size_t parcels) {
  auto verdicts = link_->receive<Verdicts>(kLargestList);
  if (verdicts.size() != parcels) reject("{} verdicts came for {} parcels", verdicts.size(), parcels);
  for (std::string& verdict : verdicts) {
    if (!verdict.empty()) verdict = fmt::format("{} refused: {}", name_, verdict.substr(0, kLongestVerdict));
  }
  return verdicts;
}

void OutboundLink::connect() {
  std::string failures;
  for (const std::unique_ptr<CommManager>& manager : rank_.managers) {
    protocol_ = manager->protocol();
    if (std::ranges::count(destination_.protocols, protocol_) == 0) continue;
    {
      const std::lock_guard lock(mutex_);
      if (stopping_) throw LinkError("the messager is ending");
      link_.emplace(connect_to(destination_.host, destination_.port), rank_.timeout);
    }
    introduce(*link_, rank_.cluster_key, {destination_.epoch, destination_.rank, protocol_});
    try {
      sender_ = manager->connect(*link_);
      log::info("sending KV to {} over {}", name_, name_of(protocol_));
      return;
    } catch (const std::exception& error) {
      log::info("{} does not work with {}: {}", name_of(protocol_), name_, error.what());
      failures += fmt::format("; {}: {}", name_of(protocol_), error.what());
      disconnect(error.what());
    }
  }
  throw LinkError("no --cache-transfer-protocol works for both ranks" + failures);
}

void OutboundLink::disconnect(std::string_view reason) {
  if (!link_) return;
  link_->give_up(reason);
  sender_.reset();
  const std::lock_guard lock(mutex_);
  link_.reset();
}

void OutboundLink::fail(const Consignment& consignment, std::string_view reason) const {
  for (const Consignment::Item& item : consignment.items) {
    item.consignor->failed(fmt::format("sending to {}: {}", name_, reason));
  }
}

}  // namespace baton::transfer

#include "cache_manager/transfer/inbound_link.h"

#include <algorithm>

#include "cache_manager/transfer/handshake.h"
#include "common/errors.h"
#include "common/log.h"

namespace baton::transfer {

InboundLink::InboundLink(const RankContext& rank, Leases& leases, Accepted connection, Bell& ended)
    : rank_(rank),
      leases_(leases),
      peer_(std::move(connection.host)),
      link_(std::move(connection.socket), rank.timeout),
      ended_(ended),
      thread_([this] { run(); }) {}

InboundLink::~InboundLink() { close(); }

void InboundLink::close() {
  closed_ = true;
  link_.shut_down();
}

void InboundLink::run() {
  try {
    serve();
  } catch (const std::exception& error) {
    const bool ordinary = closed_ || dynamic_cast<const LinkLost*>(&error) != nullptr;
    log::write(ordinary ? log::Level::kDebug : log::Level::kWarning,
               fmt::format("closed the KV link from {}: {}", peer_, error.what()));
    link_.give_up(error.what());
  }
  state_ = State::kEnded;
  ended_.ring();
}

void InboundLink::serve() {
  const TransferProtocol protocol = admit(link_, rank_.cluster_key, rank_.epoch, rank_.cache.rank);
  state_ = State::kTrusted;
  const auto manager = std::ranges::find(rank_.managers, protocol, &CommManager::protocol);
  if (manager == rank_.managers.end()) reject("the receiver does not take {}", name_of(protocol));
  const std::unique_ptr<Receiver> receiver = (*manager)->accept(link_);
  log::info("receiving KV from {} over {}", peer_, name_of(protocol));
  for (;;) {
    link_.idle();
    take_shipment(*receiver, protocol);
  }
}

void InboundLink::take_shipment(Receiver& receiver, TransferProtocol protocol) {
  const auto shipment = link_.receive<Shipment>(kLargestList);
  for (const Deadline end = Clock::now() + rank_.timeout;
       !leases_.await(shipment, rank_.next_sign_of_life()) && Clock::now() < end;) {
    link_.hold_on();
  }

  std::vector<Leases::Visit> visits(shipment.size());
  Verdicts verdicts(shipment.size());
  try {
    std::vector<std::span<const BlockId>> blocks;
    for (size_t i = 0; i < shipment.size(); ++i) {
      visits[i].parcel = &shipment[i];
      visits[i].fence = [&] {
        if (receiver.fence()) close();
      };
      verdicts[i] = leases_.enter(visits[i]);
      if (!verdicts[i].empty()) log::debug("refused KV from {}: {}", peer_, verdicts[i]);
      blocks.push_back(visits[i].blocks);
    }
    for (const Leases::Visit& visit : visits) {
      if (!visit.lease || !visit.lease->unused_after) continue;
      while (!visit.lease->unused_after->wait(rank_.next_sign_of_life())) link_.hold_on();
    }
    const Clock::time_point began = Clock::now();
    link_.send(verdicts);
    const Pieces pieces(rank_.cache, shipment, blocks);
    fill(receiver, pieces, visits);
    trace_shipment("receive KV", began, shipment, pieces, protocol);
    // What counts as arrived must be acknowledged, or the sender would bring it twice.
    leases_.disarm(visits);
    if (closed_) throw LinkLost("the link was closed to fence a lease");
    for (size_t i = 0; i < shipment.size(); ++i) {
      if (visits[i].lease) verdicts[i] = leases_.leave(visits[i], protocol, pieces.parcel_bytes[i]);
    }
  } catch (const std::exception& error) {
    // When a fence for one lease has cost the link, the sender brings the others again.
    const std::string reason = closed_ ? "" : fmt::format("receiving from {}: {}", peer_, error.what());
    link_.give_up(error.what());
    for (Leases::Visit& visit : visits) {
      if (visit.lease) leases_.abandon(visit, reason);
    }
    throw;
  }
  link_.send(verdicts);
}

void InboundLink::fill(Receiver& receiver, const Pieces& pieces, std::span<const Leases::Visit> visits) {
  if (pieces.extents.empty()) return;
  receiver.begin(pieces.extents);
  for (size_t i = 0; i < pieces.extents.size(); ++i) {
    receiver.receive(i, pieces.extents[i], visits[pieces.parcel[i]].lease->gate);
    link_.keep_alive();
  }
}

}  // namespace baton::transfer

#include "cache_manager/transfer/importer.h"

#include <algorithm>

#include "common/address.h"
#include "common/errors.h"
#include "common/log.h"

namespace baton::transfer {
namespace {

using namespace std::chrono_literals;
using State = InboundLink::State;

FileDescriptor listen_if_allowed(const RankContext& rank, const std::string& host, int port) {
  const std::string address = resolve_address(host);
  if (rank.cluster_key.empty() && !is_loopback(address)) {
    reject("listening for KV transfers at {} needs a --cluster-key", address);
  }
  return listen_at(address, port);
}

}  // namespace

Importer::Importer(const RankContext& rank, const std::string& host, int port)
    : rank_(rank),
      listener_(listen_if_allowed(rank, host, port)),
      leases_(rank),
      thread_([this](const std::stop_token& stop) { listen(stop); }) {}

Importer::~Importer() {
  thread_.request_stop();
  bell_.ring();
}

void Importer::listen(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const bool called = bell_.wait_for(listener_.get());
    links_.remove_if([](const InboundLink& link) { return link.state() == State::kEnded; });
    if (!called) continue;
    if (Accepted connection = accept_from(listener_); connection.socket) {
      take(std::move(connection));
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
      std::this_thread::sleep_for(100ms);  // out of descriptors or memory, and the caller is still there
    }
  }
  for (InboundLink& link : links_) link.close();
}

void Importer::take(Accepted connection) {
  // Whoever has had longest to prove the key gives way, so strangers cannot keep a peer out by sitting there.
  if (links_.size() >= kMostLinks) {
    const auto stranger = std::ranges::find(links_, State::kStranger, &InboundLink::state);
    if (stranger == links_.end()) {
      log::warning("refused a KV link from {}: this rank has {} already", connection.host, kMostLinks);
      Link(std::move(connection.socket), rank_.timeout).give_up("the receiver has too many links");
      return;
    }
    links_.erase(stranger);
  }
  try {
    links_.emplace_back(rank_, leases_, std::move(connection), bell_);
  } catch (const std::system_error& error) {
    log::warning("refused a KV link: {}", error.what());
  }
}

}  // namespace baton::transfer

// What an engine's importer and exporter act on.
#pragma once

#include <chrono>
#include <map>
#include <vector>

#include "comm/peer_channel.h"
#include "engine/metrics/engine_metrics.h"
#include "engine/scheduler/scheduler.h"
#include "engine/transfer/peer_messages.h"
#include "engine/transfer/transfer_metrics.h"

namespace baton {

struct TransferSettings {
  peer::Hello self;
  int vocabulary = 0;
  int max_model_len = 0;
  int max_logprobs = 0;
  bool loopback_only = true;
  size_t max_exports = 4096;  // queued or under way, for all peers
  size_t max_links = 256;     // to prefill instances
  /// A longer one would cost the connection.
  size_t max_message_bytes = PeerChannelOptions{}.max_message_bytes;

  std::chrono::milliseconds timeout() const { return std::chrono::milliseconds(self.timeout_ms); }
  size_t ranks() const { return self.pool.ranks.size(); }
};

struct TransferContext {
  TransferSettings settings;
  Scheduler& scheduler;
  PeerChannel& channel;
  TransferMetrics& metrics;
  EngineMetrics& engine_metrics;

  void send(PeerId peer, const peer::Message& message) const { channel.send(peer, peer::encode(message)); }
};

template <class Link>
std::vector<PeerId> peers_of(const std::map<PeerId, Link>& links) {
  std::vector<PeerId> peers;
  peers.reserve(links.size());
  for (const auto& [peer, link] : links) peers.push_back(peer);
  return peers;
}

}  // namespace baton

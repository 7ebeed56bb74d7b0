// An engine's whole part in the protocol. It has no thread and no clock, so a fleet runs in one seeded test.
#pragma once

#include "engine/transfer/exporter.h"
#include "engine/transfer/importer.h"

namespace baton {

/// Gives each event to the importer or the exporter, after whatever the scheduler has done since the last.
class Splitwise {
 public:
  explicit Splitwise(TransferContext context) : context_(std::move(context)) {}
  Splitwise(const Splitwise&) = delete;
  Splitwise& operator=(const Splitwise&) = delete;

  /// A malformed message closes its connection.
  void on_event(PeerEvent event, Clock::time_point now);
  void on_report(const TransferReport& report, Clock::time_point now);
  /// After each step is planned, and after each is committed.
  void on_step(const StepRequest& step, Clock::time_point now);
  void on_commit(uint64_t step, std::span<Progress> progress, Clock::time_point now);

  /// After the scheduler's reset. Ends every connection, since its handshake told of the old pool. Peers then
  /// compute what they had ordered here, and imports here are ordered again.
  void on_workers_lost(Clock::time_point now);
  /// Later handshakes tell of this pool. Events that have come meanwhile must be given only after it.
  void on_workers_replaced(const PoolDescription& pool) { context_.settings.self.pool = pool; }
  /// So that no decode instance waits for a pause here: new orders are refused while requests are `held`, and
  /// the open ones too once no step will be planned.
  void on_hold(bool held, bool frozen, Clock::time_point now);
  /// After the scheduler's reset. Ends every connection too, so that no KV passes between two versions.
  void on_weights_changed(uint64_t digest, const std::string& numerics_id, Clock::time_point now);

  /// Does what is due, and returns the progress of the sequences whose prompts have come. Call it after
  /// events and aborts, before planning, and by `deadline`.
  std::vector<Progress> poll(Clock::time_point now);
  Deadline deadline() const { return std::min(importer_.deadline(), exporter_.deadline()); }

  size_t open_transfers() const { return importer_.open_leases() + exporter_.open_exports(); }

 private:
  void read_news(Clock::time_point now);
  void close_all(const std::string& cause, Clock::time_point now);
  void on_closed(PeerId peer, peer::Fallback reason, const std::string& cause, Clock::time_point now);

  TransferContext context_;
  Importer importer_{context_};
  Exporter exporter_{context_};
};

}  // namespace baton

#include "engine/transfer/splitwise.h"

#include <algorithm>

#include "common/errors.h"
#include "common/log.h"

namespace baton {

void Splitwise::read_news(Clock::time_point now) {
  TransferNews news = context_.scheduler.take_news();
  for (const LeaseId lease : news.revoked) importer_.revoke(lease);
  for (const LeaseId lease : news.dropped) exporter_.on_dropped(lease);
  for (Import& import : news.imports) {
    if (std::ranges::count(news.revoked, import.lease) == 0) importer_.begin(std::move(import), now);
  }
}

void Splitwise::on_event(PeerEvent event, Clock::time_point now) {
  read_news(now);
  const bool outgoing = importer_.owns(event.peer);
  switch (event.kind) {
    case PeerEvent::Kind::kOpened:
      return outgoing ? importer_.on_opened(event.peer)
                      : exporter_.on_opened(event.peer, std::move(event.text), now);
    case PeerEvent::Kind::kClosed:
      return on_closed(event.peer, peer::Fallback::kUnreachable, event.text, now);
    case PeerEvent::Kind::kMessage: break;
  }
  try {
    outgoing ? importer_.on_message(event.peer, event.text, now)
             : exporter_.on_message(event.peer, event.text, now);
  } catch (const InputError& error) {
    log::warning("closing the connection to a peer: {}", error.what());
    context_.channel.close(event.peer, error.what());
    on_closed(event.peer, peer::Fallback::kMalformed, error.what(), now);
  }
}

void Splitwise::on_closed(PeerId peer, peer::Fallback reason, const std::string& cause,
                          Clock::time_point now) {
  importer_.owns(peer) ? importer_.on_closed(peer, reason, cause, now)
                       : exporter_.on_closed(peer, reason, cause);
}

void Splitwise::on_report(const TransferReport& report, Clock::time_point now) {
  read_news(now);
  context_.metrics.record_bytes(report);
  report.sent ? exporter_.on_report(report, now) : importer_.on_report(report, now);
}

void Splitwise::on_step(const StepRequest& step, Clock::time_point now) {
  read_news(now);
  exporter_.on_step(step, now);
}

void Splitwise::on_commit(uint64_t step, std::span<Progress> progress, Clock::time_point now) {
  read_news(now);
  exporter_.on_commit(step, progress, now);
}

void Splitwise::on_workers_lost(Clock::time_point now) { close_all("its workers are being replaced", now); }

void Splitwise::on_hold(bool held, bool frozen, Clock::time_point now) {
  read_news(now);
  exporter_.set_paused(held);
  if (frozen) exporter_.give_back_all();
}

void Splitwise::on_weights_changed(uint64_t digest, const std::string& numerics_id, Clock::time_point now) {
  context_.settings.self.weights = digest;
  context_.settings.self.numerics_id = numerics_id;
  close_all("its weights have changed", now);
}

void Splitwise::close_all(const std::string& cause, Clock::time_point now) {
  read_news(now);
  for (const std::vector<PeerId>& peers : {importer_.peers(), exporter_.peers()}) {
    for (const PeerId peer : peers) {
      context_.channel.close(peer, cause);
      on_closed(peer, peer::Fallback::kUnreachable, cause, now);
    }
  }
}

std::vector<Progress> Splitwise::poll(Clock::time_point now) {
  read_news(now);
  importer_.tick(now);
  exporter_.tick(now);
  return importer_.take_arrivals();
}

}  // namespace baton

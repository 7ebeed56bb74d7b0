#include "engine/transfer/importer.h"

#include <algorithm>

#include "common/address.h"
#include "common/errors.h"
#include "common/log.h"
#include "engine/metrics/request_report.h"

namespace baton {
namespace {

using peer::Fallback;

/// So a lease outlives two lost renewals in a row.
constexpr int kRenewalsPerTimeout = 4;

std::string name_of(const PeerAddress& address) { return host_and_port(address.host, address.port); }

void report_import(const Import& import, Clock::time_point granted, std::string_view outcome) {
  const Job& job = import.family->job;
  report(EndedTransfer{.id = job.request_id,
                       .outcome = outcome,
                       .lease = import.lease.number,
                       .prompt_tokens = job.lengths().prompt,
                       .began = granted});
}

}  // namespace

void Importer::begin(Import import, Clock::time_point now) {
  const PeerAddress address = *import.family->job.prefill;
  const std::optional<PeerId> peer = link_to(address, now);
  const uint64_t number = import.lease.number;
  Lease& lease = leases_[number] = {.import = std::move(import),
                                    .peer = peer.value_or(PeerId{}),
                                    .source = name_of(address),
                                    .granted = now,
                                    .expires = now + context_.settings.timeout()};
  if (!peer) return fall_back(lease, Fallback::kUnreachable, "too many prefill instances are in use at once");
  // The connection is made all the same, so that an answer can end the cool-down.
  std::erase_if(cooling_, [now](const auto& entry) { return entry.second <= now; });
  if (cooling_.contains(address)) return fall_back(lease, Fallback::kTimeout, "it has been silent of late");
  if (Link& link = links_.at(*peer); link.pairing) order(lease, link, now);
}

// Requests name the addresses, so there is a bound, and an idle connection makes way.
std::optional<PeerId> Importer::link_to(const PeerAddress& address, Clock::time_point now) {
  const auto known =
      std::ranges::find(links_, address, [](const auto& entry) { return entry.second.address; });
  if (known != links_.end()) return known->first;
  if (links_.size() >= context_.settings.max_links) {
    const auto idle =
        std::ranges::find_if(links_, [&](const auto& entry) { return awaited_from(entry.first).empty(); });
    if (idle == links_.end()) return std::nullopt;
    context_.channel.close(idle->first, "it makes way for another");
    links_.erase(idle);
  }
  const PeerId peer = context_.channel.connect(address.host, address.port);
  links_[peer] = {.address = address, .due = now + context_.settings.timeout()};
  return peer;
}

void Importer::order(Lease& lease, Link& link, Clock::time_point now) {
  if (!link.pairing->mismatch.empty()) return fall_back(lease, Fallback::kMismatch, link.pairing->mismatch);
  const Import& import = lease.import;
  const Job& job = import.family->job;
  std::string message =
      peer::encode(peer::Order{.lease = import.lease.number,
                               .first_block = import.first_block,
                               .prompt = job.prompt,
                               .cache_salt = job.cache_salt,
                               .priority = job.priority,
                               .prompt_logprobs = import.scores ? job.sampling.prompt_logprobs : std::nullopt,
                               .request_id = job.request_id.substr(0, peer::kMaxRequestIdBytes)});
  if (message.size() > context_.settings.max_message_bytes) {
    return fall_back(lease, Fallback::kRefused, "the prompt and its cache_salt are too long for a message");
  }
  context_.channel.send(lease.peer, std::move(message));
  lease.ordered = true;
  lease.crossing = link.pairing->crossing;
  lease.expires = now + context_.settings.timeout();
  link.due = std::min(link.due, now + renewal_interval(link));
}

void Importer::revoke(LeaseId lease) {
  const auto found = leases_.find(lease.number);
  if (found == leases_.end()) return;
  report_import(found->second.import, found->second.granted, "cancelled");
  cancel(found->second, std::nullopt);
  leases_.erase(found);
}

void Importer::on_opened(PeerId peer) { context_.send(peer, context_.settings.self); }

void Importer::on_message(PeerId peer, std::string_view bytes, Clock::time_point now) {
  Link& link = links_.at(peer);
  link.heard = now;
  cooling_.erase(link.address);
  if (!link.pairing) {
    link.pairing = pair_with(bytes, context_.settings.self, Side::kDecode, name_of(link.address));
    link.due = Deadline::max();
    for (const uint64_t number : awaited_from(peer)) order(leases_.at(number), link, now);
    return;
  }
  const Deadline renewed = now + context_.settings.timeout();
  peer::Message message = peer::decode(bytes);
  if (auto* done = std::get_if<peer::Done>(&message)) {
    Lease* lease = awaited(peer, done->lease);
    if (!lease) return;
    check(*done, *lease);
    lease->done = std::move(*done);
    lease->expires = renewed;
    complete_if_whole(*lease, now);
  } else if (const auto* refusal = std::get_if<peer::Refusal>(&message)) {
    Lease* lease = awaited(peer, refusal->lease);
    if (!lease) return;
    lease->ordered = false;
    fall_back(*lease, refusal->fallback, refusal->cause);
  } else if (const auto* renewal = std::get_if<peer::Renewal>(&message)) {
    for (const uint64_t number : renewal->leases) {
      if (Lease* lease = awaited(peer, number)) lease->expires = renewed;
    }
  } else if (const auto* hello = std::get_if<peer::Hello>(&message);
             !hello || *hello != link.pairing->theirs) {
    reject("malformed message: a prefill instance does not send one of kind {} now", message.index());
  }
}

void Importer::check(const peer::Done& done, const Lease& lease) const {
  const Job& job = lease.import.family->job;
  const int positions = job.lengths().shared_positions(), vocabulary = context_.settings.vocabulary;
  if (done.cached_tokens > positions) {
    reject("malformed message: {} of {} tokens were cached", done.cached_tokens, positions);
  }
  const int expected = lease.import.scores ? positions : 0;
  if (std::ssize(done.prompt_logprobs) != expected) {
    reject("malformed message: it has {} prompt logprobs, not {}", done.prompt_logprobs.size(), expected);
  }
  const auto known = [&](const TokenLogprob& other) { return other.token >= 0 && other.token < vocabulary; };
  for (int i = 0; i < expected; ++i) {
    const ScoredToken& scored = done.prompt_logprobs[i];
    if (scored.token != job.prompt[i + 1] || scored.rank < 0 || scored.rank > vocabulary ||
        std::ssize(scored.top) > *job.sampling.prompt_logprobs || !std::ranges::all_of(scored.top, known)) {
      reject("malformed message: the logprobs of prompt token {} are not what was asked for", i + 1);
    }
  }
}

void Importer::on_closed(PeerId peer, Fallback reason, const std::string& cause, Clock::time_point now) {
  for (const uint64_t number : awaited_from(peer)) note_silence(leases_.at(number), now);
  links_.erase(peer);
  for (const uint64_t number : awaited_from(peer)) fall_back(leases_.at(number), reason, cause);
}

void Importer::on_report(const TransferReport& report, Clock::time_point now) {
  const auto found = leases_.find(report.lease.number);
  if (found == leases_.end() || found->second.import.lease != report.lease) return;
  Lease& lease = found->second;
  if (!report.error.empty()) {
    return fall_back(lease, Fallback::kTransferError, fmt::format("rank {}: {}", report.rank, report.error));
  }
  lease.reported.insert(report.rank);
  complete_if_whole(lease, now);
}

void Importer::complete_if_whole(Lease& lease, Clock::time_point now) {
  if (!lease.done || lease.reported.size() < context_.settings.ranks()) return;
  const Import& import = lease.import;
  const int tokens = import.family->job.lengths().shared_positions() -
                     import.first_block * context_.settings.self.pool.block_size;
  context_.metrics.record_transfer(tokens, now - lease.granted, lease.crossing);
  report_import(import, lease.granted, "done");
  arrivals_.push_back(context_.scheduler.complete_import(import.id, std::move(lease.done->prompt_logprobs),
                                                         lease.done->cached_tokens));
  leases_.erase(leases_.find(import.lease.number));
}

void Importer::tick(Clock::time_point now) {
  for (auto next = links_.begin(); next != links_.end();) {
    auto& [peer, link] = *next++;
    if (link.due > now) continue;
    if (link.pairing) {
      renew(peer, link, now);
    } else {
      const std::string cause = "it did not answer the handshake in time";
      context_.channel.close(peer, cause);
      on_closed(PeerId{peer}, Fallback::kTimeout, cause, now);
    }
  }
  for (auto next = leases_.begin(); next != leases_.end();) {
    Lease& lease = (next++)->second;
    if (lease.expires > now) continue;
    if (!lease.done) note_silence(lease, now);
    fall_back(lease, Fallback::kTimeout,
              lease.done ? "a rank here did not report in time" : "there was no word of it in time");
  }
}

void Importer::renew(PeerId peer, Link& link, Clock::time_point now) {
  std::vector<uint64_t> numbers = awaited_from(peer);
  link.due = numbers.empty() ? Deadline::max() : now + renewal_interval(link);
  if (!numbers.empty()) context_.send(peer, peer::Renewal{std::move(numbers)});
}

Clock::duration Importer::renewal_interval(const Link& link) const {
  const std::chrono::milliseconds theirs(link.pairing->theirs.timeout_ms);
  return Clock::duration(std::min(context_.settings.timeout(), theirs)) / kRenewalsPerTimeout;
}

Deadline Importer::deadline() const {
  Deadline first = Deadline::max();
  for (const auto& [peer, link] : links_) first = std::min(first, link.due);
  for (const auto& [number, lease] : leases_) first = std::min(first, lease.expires);
  return first;
}

std::vector<uint64_t> Importer::awaited_from(PeerId peer) const {
  std::vector<uint64_t> numbers;
  for (const auto& [number, lease] : leases_) {
    if (lease.peer == peer && !lease.done) numbers.push_back(number);
  }
  return numbers;
}

Importer::Lease* Importer::awaited(PeerId peer, uint64_t number) {
  const auto found = leases_.find(number);
  return found != leases_.end() && found->second.peer == peer && !found->second.done ? &found->second
                                                                                     : nullptr;
}

// A live instance answers several renewals in that time. The channel may give up before a whole timeout.
void Importer::note_silence(const Lease& lease, Clock::time_point now) {
  const Link& link = links_.at(lease.peer);
  const Clock::duration timeout = context_.settings.timeout();
  if (now - std::max(link.heard, lease.granted) < timeout / 2) return;
  cooling_[link.address] = now + kTimeoutsToCool * timeout;
}

void Importer::cancel(const Lease& lease, std::optional<Fallback> reason) {
  if (lease.ordered && !lease.done && owns(lease.peer)) {
    context_.send(lease.peer, peer::Cancel{lease.import.lease.number, reason});
  }
}

void Importer::fall_back(Lease& lease, Fallback reason, const std::string& cause) {
  log::warning("computing a prompt here, not at {} ({}): {}", lease.source,
               peer::kFallbackNames.at(static_cast<size_t>(reason)), cause);
  context_.metrics.record_fallback(reason);
  report_import(lease.import, lease.granted, peer::kFallbackNames.at(static_cast<size_t>(reason)));
  cancel(lease, reason);
  context_.scheduler.fall_back(lease.import.id);
  leases_.erase(leases_.find(lease.import.lease.number));
}

}  // namespace baton

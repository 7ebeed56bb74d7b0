#include "engine/transfer/exporter.h"

#include <algorithm>
#include <iterator>

#include "common/address.h"
#include "common/errors.h"
#include "common/log.h"
#include "engine/metrics/request_report.h"

namespace baton {
namespace {

using peer::Fallback;

constexpr size_t kMaxCause = 1000;
constexpr const char* kPaused = "prefill is paused, or is changing its weights";
/// The most that a token and its logprob take on the wire; a rank and a count take no more.
constexpr size_t kLogprobBytes = 9;

}  // namespace

void Exporter::on_opened(PeerId peer, std::string address, Clock::time_point now) {
  links_[peer] = {.address = std::move(address), .handshake_due = now + context_.settings.timeout()};
}

void Exporter::on_message(PeerId peer, std::string_view bytes, Clock::time_point now) {
  const auto found = links_.find(peer);
  if (found == links_.end()) return;
  Link& link = found->second;
  if (!link.pairing) return greet(peer, link, bytes);

  peer::Message message = peer::decode(bytes);
  if (const auto* hello = std::get_if<peer::Hello>(&message); hello && *hello == link.pairing->theirs) return;
  if (!link.pairing->mismatch.empty()) reject("malformed message: it follows a handshake that failed");
  if (auto* order = std::get_if<peer::Order>(&message)) {
    accept(peer, link, std::move(*order), now);
  } else if (const auto* cancel = std::get_if<peer::Cancel>(&message)) {
    Export* job = find(peer, cancel->lease);
    if (!job) return;
    if (cancel->fallback) context_.metrics.record_fallback(*cancel->fallback);
    forget(*job, "cancelled");
  } else if (auto* renewal = std::get_if<peer::Renewal>(&message)) {
    renew(peer, std::move(*renewal), now);
  } else {
    reject("malformed message: a decode instance does not send one of kind {} now", message.index());
  }
}

// It answers also after a mismatch, so that the other side can name that too.
void Exporter::greet(PeerId peer, Link& link, std::string_view bytes) {
  Pairing pairing = pair_with(bytes, context_.settings.self, Side::kPrefill, link.address);
  if (const std::string& host = pairing.theirs.host; !host.empty()) {
    if (context_.settings.loopback_only && !is_loopback(host)) {
      reject("its ranks are at {}, and without --cluster-key only loopback is reached", host);
    }
    link.address = host;
  }
  link.pairing = std::move(pairing);
  link.handshake_due = Deadline::max();
  context_.send(peer, context_.settings.self);
}

void Exporter::check(const peer::Order& order) const {
  const TransferSettings& settings = context_.settings;
  if (int64_t{order.first_block} * settings.self.pool.block_size >= std::ssize(order.prompt) - 1) {
    reject("malformed message: a prompt of {} tokens has nothing to send from block {}", order.prompt.size(),
           order.first_block);
  }
  for (const Token token : order.prompt) {
    if (token < 0 || token >= settings.vocabulary) {
      reject("malformed message: the token id {} is outside the vocabulary", token);
    }
  }
}

std::string Exporter::objection_to(const peer::Order& order, const Link& link) const {
  const TransferSettings& settings = context_.settings;
  if (paused_) return kPaused;
  if (std::ssize(order.prompt) > settings.max_model_len) {
    return fmt::format("the prompt has {} tokens, and the longest sequence at prefill has {}",
                       order.prompt.size(), settings.max_model_len);
  }
  if (order.prompt_logprobs > settings.max_logprobs) {
    return fmt::format("prompt_logprobs is {}, and --max-logprobs at prefill is {}", *order.prompt_logprobs,
                       settings.max_logprobs);
  }
  if (order.prompt_logprobs && link.pairing->theirs.logprobs_mode != settings.self.logprobs_mode) {
    return fmt::format("--logprobs-mode at prefill is {}", settings.self.logprobs_mode);
  }
  if (order.prompt_logprobs &&
      order.prompt.size() * (*order.prompt_logprobs + 2) * kLogprobBytes > settings.max_message_bytes) {
    return "the prompt's logprobs are too many for a message";
  }
  if (exports_.size() >= settings.max_exports) {
    return fmt::format("prefill has {} prompts in its queue", exports_.size());
  }
  return {};
}

void Exporter::accept(PeerId peer, Link& link, peer::Order order, Clock::time_point now) {
  check(order);
  if (order.lease <= link.last_lease) return;
  const PoolDescription& receiver = link.pairing->theirs.pool;
  const LeaseId lease{receiver.epoch, order.lease};
  if (exports_.contains(lease))
    reject("malformed message: another connection has ordered lease {}", order.lease);
  link.last_lease = order.lease;
  const int prompt = static_cast<int>(order.prompt.size());
  if (const std::string objection = objection_to(order, link); !objection.empty()) {
    report(EndedTransfer{order.request_id, "refused", true, order.lease, prompt, now});
    return refuse(peer, order.lease, Fallback::kRefused, objection);
  }
  Job job{.prompt = std::move(order.prompt),
          .sampling = {.prompt_logprobs = order.prompt_logprobs},
          .priority = order.priority,
          .cache_salt = std::move(order.cache_salt),
          .destination = Destination{{lease, link.address, receiver}, order.first_block}};
  const SequenceId id = context_.scheduler.add(std::move(job), {Choice{}}).front();
  by_sequence_[id] = lease;
  exports_[lease] = {.lease = lease,
                     .peer = peer,
                     .id = id,
                     .prompt = prompt,
                     .first_block = order.first_block,
                     .unscored = order.prompt_logprobs ? prompt - 1 : 0,
                     .expires = now + context_.settings.timeout(),
                     .request_id = std::move(order.request_id),
                     .ordered = now};
}

void Exporter::renew(PeerId peer, peer::Renewal renewal, Clock::time_point now) {
  std::erase_if(renewal.leases, [&](uint64_t number) { return !find(peer, number); });
  for (const uint64_t number : renewal.leases)
    find(peer, number)->expires = now + context_.settings.timeout();
  context_.send(peer, renewal);
}

void Exporter::on_closed(PeerId peer, Fallback reason, const std::string& cause) {
  links_.erase(peer);
  for (auto next = exports_.begin(); next != exports_.end();) {
    Export& job = (next++)->second;
    if (job.peer == peer) fail(job, reason, cause);
  }
}

void Exporter::on_step(const StepRequest& step, Clock::time_point now) {
  for (const KvSend& send : step.transfers.sends) {
    Export& job = exports_.at(send.lease);
    if (!job.first_send) job.first_send = now;
    if (send.last) job.last_step = step.id;
  }
}

void Exporter::on_commit(uint64_t step, std::span<Progress> progress, Clock::time_point now) {
  if (exports_.empty()) return;
  for (auto& [lease, job] : exports_) {
    if (job.last_step == step) job.drain_by = now + kTimeoutsToDrain * context_.settings.timeout();
  }
  for (Progress& made : progress) {
    const auto found = by_sequence_.find(made.id);
    if (found == by_sequence_.end()) continue;
    Export& job = exports_.at(found->second);
    job.unscored -= static_cast<int>(made.prompt.size());
    std::ranges::move(std::exchange(made.prompt, {}), std::back_inserter(job.scores));
    if (made.stuck) {
      fail(job, Fallback::kRefused, "the prompt could not be scored");
    } else {
      complete_if_whole(job, now);
    }
  }
}

void Exporter::on_report(const TransferReport& report, Clock::time_point now) {
  Export* job = find(report.lease);
  if (!job) return;
  if (!report.error.empty()) {
    return fail(*job, Fallback::kTransferError,
                fmt::format("prefill's rank {}: {}", report.rank, report.error));
  }
  job->reported.insert(report.rank);
  complete_if_whole(*job, now);
}

void Exporter::on_dropped(LeaseId lease) {
  if (Export* job = find(lease)) fail(*job, Fallback::kRefused, "prefill has started over");
}

void Exporter::give_back_all() {
  while (!exports_.empty()) fail(exports_.begin()->second, Fallback::kRefused, kPaused);
}

void Exporter::complete_if_whole(Export& job, Clock::time_point now) {
  if (!job.last_step || job.unscored > 0 || job.reported.size() < context_.settings.ranks()) return;
  const int tokens = job.prompt - 1 - job.first_block * context_.settings.self.pool.block_size;
  context_.metrics.record_transfer(tokens, now - *job.first_send, links_.at(job.peer).pairing->crossing);
  context_.engine_metrics.record_prompt(job.prompt);
  const int cached_tokens = context_.scheduler.complete_export(job.id);
  context_.send(job.peer, peer::Done{job.lease.number, cached_tokens, std::move(job.scores)});
  forget(job, "done");
}

void Exporter::tick(Clock::time_point now) {
  std::erase_if(links_, [&](const auto& entry) {
    if (entry.second.handshake_due > now) return false;
    context_.channel.close(entry.first, "no handshake came in time");
    return true;
  });
  for (auto next = exports_.begin(); next != exports_.end();) {
    Export& job = (next++)->second;
    if (job.expires <= now) {
      fail(job, Fallback::kTimeout, "its lease was not renewed in time");
    } else if (job.drain_by <= now) {
      fail(job, Fallback::kTimeout, "a rank of prefill did not report in time");
    }
  }
}

Deadline Exporter::deadline() const {
  Deadline first = Deadline::max();
  for (const auto& [peer, link] : links_) first = std::min(first, link.handshake_due);
  for (const auto& [lease, job] : exports_) first = std::min({first, job.expires, job.drain_by});
  return first;
}

Exporter::Export* Exporter::find(LeaseId lease) {
  const auto found = exports_.find(lease);
  return found == exports_.end() ? nullptr : &found->second;
}

Exporter::Export* Exporter::find(PeerId peer, uint64_t number) {
  Export* job = find({links_.at(peer).pairing->theirs.pool.epoch, number});
  return job && job->peer == peer ? job : nullptr;
}

void Exporter::refuse(PeerId peer, uint64_t number, Fallback reason, const std::string& cause) {
  log::warning("leaving a prompt to its decode instance ({}): {}",
               peer::kFallbackNames.at(static_cast<size_t>(reason)), cause);
  context_.metrics.record_fallback(reason);
  if (links_.contains(peer)) context_.send(peer, peer::Refusal{number, reason, cause.substr(0, kMaxCause)});
}

void Exporter::fail(Export& job, Fallback reason, const std::string& cause) {
  refuse(job.peer, job.lease.number, reason, cause);
  forget(job, peer::kFallbackNames.at(static_cast<size_t>(reason)));
}

void Exporter::forget(Export& job, std::string_view outcome) {
  report(EndedTransfer{job.request_id, outcome, true, job.lease.number, job.prompt, job.ordered});
  context_.scheduler.finish(job.id);
  by_sequence_.erase(job.id);
  exports_.erase(LeaseId{job.lease});
}

}  // namespace baton

// What a relay makes of an instance's answer.
#include "common/errors.h"
#include "common/log.h"
#include "engine/http/transport/handover_wire.h"
#include "launch/router/event_stream.h"
#include "launch/router/relay.h"

namespace baton::router {
namespace {

namespace wire = http::handover;

// A plain reply, or one event of it, is held back until it is whole or this large.
constexpr size_t kMaxHeldBytes = size_t{1} << 20;
constexpr size_t kMaxRefusalBytes = 4096;

std::string message_in(std::string_view error_body) {
  try {
    return Json::parse(error_body)["error"]["message"].as_string();
  } catch (const InputError&) {
    return "no reason given";
  }
}

}  // namespace

bool Proxy::Relay::another_may_succeed(int status) const {
  return status == 502 || status == 503 || (status == 500 && proxy_.options_.retry_after_500);
}

void Proxy::Relay::on_head(ReplyHead head) {
  const bool framed = head.content_type.starts_with(wire::kType);
  attempt_.status = head.status;
  if (framed && attempt_.asked) {
    attempt_.answer = Answer::kFrames;
    head.content_type.erase(0, wire::kType.size());
    std::erase(head.content_type, '"');
    accepted_ = true;
    wait_ends_.reset();
    if (!journal_.notes().empty()) metrics_.resumed.add(1);
  } else if (framed) {
    attempt_.answer = Answer::kOpaque;
  } else if (attempt_.asked && (accepted_ || head.status == 403)) {  // 403: it has restarted, with a new key
    attempt_.answer = Answer::kRefusal;
    return;
  } else if (another_may_succeed(head.status) && try_elsewhere(Setback::kFailure)) {
    return;
  }
  if (head.status == 429 && (try_elsewhere(Setback::kRefusal) || wait_for_room())) return;
  attempt_.is_stream = is_event_stream(head.content_type);
  client_.set_head(std::move(head), attempt_.server->about.name());
}

void Proxy::Relay::on_body(std::string_view bytes) {
  if (finished_) return;
  release(attempt_.prefill);
  switch (attempt_.answer) {
    case Answer::kPlain: return read_plain(bytes);
    case Answer::kFrames: return read_frames(bytes);
    case Answer::kOpaque: return pass_on(bytes);
    case Answer::kRefusal:
      attempt_.held += bytes;
      if (attempt_.held.size() > kMaxRefusalBytes) take_refusal();
  }
}

void Proxy::Relay::on_end() {
  if (finished_) return;
  attempt_.call.reset();
  if (attempt_.answer == Answer::kRefusal) return take_refusal();
  if (attempt_.answer == Answer::kFrames) return lose(Setback::kFailure, "its answer has no last frame");
  complete(attempt_.status, attempt_.held);
}

void Proxy::Relay::on_failure(const UpstreamFailure& failure) {
  if (finished_) return;
  attempt_.call.reset();
  if (failure.our_fault) {
    const std::string cause = fmt::format("the router is busy ({})", failure.cause);
    return accepted_ ? lose(Setback::kRefusal, cause) : give_up({503, cause + "; try again"});
  }
  if (failure.timed_out) {
    return give_up(
        {504, fmt::format("instance {} did not finish in {} s (--request-timeout-secs)",
                          attempt_.server->about.name(), proxy_.options_.request_timeout_seconds)});
  }
  proxy_.roster_.suspect(attempt_.server, failure.cause);
  lose(failure.delivered ? Setback::kFailure : Setback::kRefusal, failure.cause);
}

void Proxy::Relay::read_plain(std::string_view bytes) {
  std::string& held = attempt_.held;
  held += bytes;
  size_t ready = attempt_.is_stream ? whole_events(held, held.size() - bytes.size()) : 0;
  const bool opens_with_error =
      !client_.begun() && ready > 0 && another_may_succeed(opening_error_status(held));
  if (opens_with_error && try_elsewhere(Setback::kFailure)) return;
  const bool overfull = held.size() - ready > kMaxHeldBytes;
  if (overfull) ready = held.size();
  if (ready == 0) return;
  attempt_.within_event = overfull;
  pass_on(std::string_view(held).substr(0, ready));
  held.erase(0, ready);
}

void Proxy::Relay::read_frames(std::string_view bytes) {
  const Journal::Reading reading = journal_.read(bytes);
  if (reading.advanced) note_progress();
  if (reading.status != wire::kMore && reading.status != wire::kFailed && reading.status != wire::kLeaving) {
    // The call is left to end by itself, which keeps its connection for the next.
    std::exchange(attempt_.call, nullptr)->set_paused(false);
    return complete(reading.status, reading.reply);
  }
  if (!reading.reply.empty()) pass_on(reading.reply);
  if (reading.status == wire::kMore) return;
  proxy_.roster_.suspect(attempt_.server, reading.cause);
  lose(reading.status == wire::kLeaving ? Setback::kDeparture : Setback::kFailure, reading.cause);
}

void Proxy::Relay::note_progress() {
  const InstancePtr& server = attempt_.server;
  setbacks_.note_new_token();
  tried_.assign(1, server);
  const InstancePtr before = std::exchange(author_, server);
  if (!before || before->about.numerics_id == server->about.numerics_id) return;
  log::warning("a request has moved from {} to {}, which have different numerics ids", before->about.name(),
               server->about.name());
  metrics_.crossings.add(1);
}

void Proxy::Relay::take_refusal() {
  const int status = attempt_.status;
  lose(status == 403 || status == 429 || status == 503 ? Setback::kRefusal : Setback::kFailure,
       fmt::format("it answered a handover with {} ({})", status, message_in(attempt_.held)));
}

void Proxy::Relay::pass_on(std::string_view bytes) {
  time_first_byte();
  client_.write(bytes);
  if (!client_.lags()) return;
  attempt_.call->set_paused(true);
  client_.exchange().on_taken([weak = weak_from_this()] {
    if (const auto self = weak.lock(); self && self->attempt_.call) self->attempt_.call->set_paused(false);
  });
}

void Proxy::Relay::complete(int status, std::string_view last_bytes) {
  time_first_byte();
  client_.end(status, last_bytes);
  finish(status == 429 ? metrics_.refused : metrics_.answered, status);
}

void Proxy::Relay::time_first_byte() {
  if (prompt() && !client_.begun())
    metrics_.first_byte_seconds.observe(Seconds(Clock::now() - sent_.arrival).count());
}

}  // namespace baton::router

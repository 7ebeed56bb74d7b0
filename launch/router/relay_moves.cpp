// Where a relay's request goes, and when it waits or is given up.
#include <algorithm>
#include <utility>

#include "common/cluster_key.h"
#include "common/log.h"
#include "engine/http/transport/handover_wire.h"
#include "launch/router/relay.h"
#include "launch/router/request_body.h"

namespace baton::router {
namespace {

namespace wire = http::handover;
using namespace std::chrono_literals;

// How often a request that has no instance looks for one, and asks again those that have refused it.
constexpr auto kLookInterval = 50ms, kAskInterval = 500ms;
// How often it asks again when all instances are full.
constexpr auto kRoomInterval = 200ms;
// For the members that the router adds to a body, but for the notes.
constexpr size_t kAddedBytes = 1024;

Clock::duration ticks(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
}

size_t room_for_notes(const ProxiedRequest& sent) {
  const size_t limit = http::Limits().body_bytes;
  return sent.prompt ? limit - std::min(limit, sent.request.body->size() + kAddedBytes) : 0;
}

}  // namespace

Proxy::Relay::Relay(Proxy& proxy, ProxiedRequest request, std::shared_ptr<http::Exchange> exchange)
    : proxy_(proxy),
      metrics_(proxy.metrics_),
      sent_(std::move(request)),
      deadline_(sent_.arrival + ticks(proxy.options_.request_timeout_seconds)),
      seed_(sent_.prompt ? static_cast<int64_t>(proxy.seeds_() >> 1) : 0),
      room_for_notes_(room_for_notes(sent_)),
      client_(std::move(exchange)),
      journal_(room_for_notes_, proxy.budget_) {}

void Proxy::Relay::start() {
  place_or_wait();
  client_.exchange().on_hang_up([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->finish(self->metrics_.hung_up);
  });
}

void Proxy::Relay::leave(const Instance& instance, Roster::Trouble trouble, const std::string& cause) {
  if (attempt_.server.get() != &instance) return;
  if (trouble == Roster::Trouble::kLost) return lose(Setback::kFailure, cause);
  if (!attempt_.asked) return;
  avoid_address();
  try_elsewhere(Setback::kFailure);
}

Placement Proxy::Relay::next_placement() const {
  const std::vector<InstancePtr>& instances = proxy_.roster_.instances();
  if (!author_) return proxy_.placer_.choose(instances, prompt(), tried_);
  return proxy_.placer_.choose_heir(instances, *prompt(), tried_, *author_, client_.begun());
}

void Proxy::Relay::attempt(const Placement& placement) {
  if (++attempts_ > 1) metrics_.retries.add(1);
  last_instance_ = placement.server->about.name();
  const Registration& server = tried_.emplace_back(placement.server)->about;
  attempt_ = {.server = placement.server,
              .prefill = placement.prefill,
              .asked = room_for_notes_ > 0 && server.takes_handovers()};
  // A reply that nobody has seen starts again rather than mix two kinds of bits.
  const bool alike = author_ && author_->about.numerics_id == server.numerics_id;
  attempt_.asked && (alike || client_.begun()) ? journal_.restart() : journal_.clear();

  UpstreamRequest request = sent_.request;
  const auto add_member = [&request](std::string_view name, std::string_view value) {
    request.body = std::make_shared<const std::string>(with_member(*request.body, name, value));
  };
  if (placement.prefill)
    add_member("disaggregate_info", disaggregate_info(placement.prefill->about, server).dump());
  if (!server.api_key.empty()) {
    request.headers.erase("x-api-key");
    request.headers["authorization"] = "Bearer " + server.api_key;
  }
  if (attempt_.asked) {
    request.headers[wire::kHeader] = prove_key(server.handover_key, wire::kPurpose, {});
    add_member(wire::kMember, handover_member());
  }
  attempt_.call =
      proxy_.upstream_.send(server.address, request, deadline_ - Clock::now(), shared_from_this());
  if (!prompt()) return;
  proxy_.placer_.record(placement, *prompt());
  metrics_.prompt_bytes.add(static_cast<double>(prompt()->bytes));
  metrics_.matched_bytes.add(static_cast<double>(placement.matched_bytes));
  if (proxy_.options_.splitwise && !placement.prefill) metrics_.without_prefill.add(1);
  if (placement.crosses_numerics()) metrics_.crossings.add(1);
}

std::string Proxy::Relay::handover_member() const {
  return fmt::format(R"({{"seed":{},"age":{:.6f},"notes":[{}]}})", seed_,
                     Seconds(Clock::now() - sent_.arrival).count(), journal_.notes());
}

Setback Proxy::Relay::blame(Setback setback) const {
  return attempt_.server->left ? std::min(setback, Setback::kDeparture) : setback;
}

// The replicas behind one address end together.
void Proxy::Relay::avoid_address() {
  for (const InstancePtr& other : proxy_.roster_.instances()) {
    if (other->about.address == attempt_.server->about.address && std::ranges::count(tried_, other) == 0)
      tried_.push_back(other);
  }
}

bool Proxy::Relay::try_elsewhere(Setback setback) {
  setback = blame(setback);
  if (!can_move() || !setbacks_.allow(setback)) return false;
  const Placement placement = next_placement();
  if (!placement.server) return false;
  setbacks_.add(setback);
  end_attempt();
  attempt(placement);
  return true;
}

void Proxy::Relay::lose(Setback setback, const std::string& cause) {
  const int status = setback == Setback::kFailure ? 502 : 503;
  const std::string loss = fmt::format("instance {} failed{}: {}", attempt_.server->about.name(),
                                       client_.begun() ? " during its reply" : "", cause);
  setback = blame(setback);
  if (!can_move()) {
    const bool outgrown = attempt_.answer == Answer::kFrames;
    return give_up({status, loss + (outgrown ? "; the reply was too large to be handed over" : "")});
  }
  if (!setbacks_.allow(setback)) {
    log::warning("a request is given up, since it may be what ends its instances; the last time, {}", loss);
    metrics_.stopped.add(1);
    return give_up(
        {status, loss + "; so many instances have ended under this request that it gets no other"});
  }
  setbacks_.add(setback);
  last_loss_.emplace(status, loss);
  avoid_address();
  end_attempt();
  place_or_wait();
}

void Proxy::Relay::place_or_wait() {
  if (const Placement placement = next_placement(); placement.server) return attempt(placement);
  const std::optional<http::Error> outage = proxy_.outage();
  const http::Error& error = last_loss_ ? *last_loss_ : outage.value();
  if (!accepted_ && !(prompt() && proxy_.expects_server())) return give_up(error);

  const double limit = proxy_.options_.failover_wait_seconds;
  if (!wait_ends_) wait_ends_ = Clock::now() + ticks(limit);
  if (const bool late = Clock::now() >= deadline_; late || Clock::now() >= *wait_ends_) {
    return give_up(
        {late ? 504 : 503, fmt::format("{}; no instance took the request over in {} s ({})", error.what(),
                                       late ? proxy_.options_.request_timeout_seconds : limit,
                                       late ? "--request-timeout-secs" : "--failover-wait-secs")});
  }
  look_again_after(outage ? kLookInterval : kAskInterval);
}

bool Proxy::Relay::wait_for_room() {
  const double limit = proxy_.options_.max_waiting_seconds;
  const Deadline end = limit < 0 ? deadline_ : std::min(deadline_, sent_.arrival + ticks(limit));
  if (Clock::now() + kRoomInterval > end) return false;
  end_attempt();
  look_again_after(kRoomInterval);
  return true;
}

void Proxy::Relay::look_again_after(std::chrono::milliseconds delay) {
  tried_.clear();
  metrics_.waiting.add(1);
  proxy_.server_.post_after(delay, [self = shared_from_this()] {
    self->metrics_.waiting.add(-1);
    if (!self->finished_) self->place_or_wait();
  });
}

void Proxy::Relay::give_up(const http::Error& error) {
  log::debug("{} {}: {}", sent_.request.method, sent_.request.target, error.what());
  client_.exchange().set_header("X-Request-Id", sent_.id);
  client_.fail(error, attempt_.within_event || journal_.within_reply());
  finish(attempts_ > 0 ? metrics_.failed : metrics_.unplaced, error.status());
}

void Proxy::Relay::release(InstancePtr& instance) const {
  if (instance && prompt()) --instance->load;
  instance.reset();
}

void Proxy::Relay::end_attempt() {
  if (attempt_.call) std::exchange(attempt_.call, nullptr)->cancel();
  release(attempt_.prefill);
  release(attempt_.server);
}

void Proxy::Relay::finish(metrics::Value& outcome, int status) {
  if (std::exchange(finished_, true)) return;
  proxy_.relays_.erase(shared_from_this());
  proxy_.budget_.give_back(sent_.request.body->size());
  journal_.clear();
  end_attempt();
  proxy_.record(sent_, outcome, status, last_instance_, attempts_);
}

}  // namespace baton::router

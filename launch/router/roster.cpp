#include "launch/router/roster.h"

#include <algorithm>
#include <iterator>

#include "common/log.h"

namespace baton::router {
namespace {

std::string title(const Registration& about) {
  return fmt::format("{} instance {}", name_of(about.role), about.name());
}

/// An instance that has paused or changed its weights is the same one, with the same open requests.
void follow_weights(Instance& known, const Registration& about) {
  if (about.instance_id.empty() || about.instance_id != known.about.instance_id) return;
  known.about.paused = about.paused;
  if (std::exchange(known.about.numerics_id, about.numerics_id) == about.numerics_id) return;
  known.prefixes.clear();
  log::info("{} now has the numerics id {}", title(about), about.numerics_id);
}

}  // namespace

Roster::Roster(const Options& options, http::Server& server, Upstream& upstream, RouterMetrics& metrics,
               TroubleHandler on_trouble)
    : options_(options),
      server_(server),
      upstream_(upstream),
      metrics_(metrics),
      on_trouble_(std::move(on_trouble)) {
  check_all_later();
}

void Roster::join(const Registration& about, JoinHandler done) {
  if (options_.splitwise && about.role == Role::kMixed)
    return done("role is 'mixed', but a router with --splitwise takes prefill and decode instances");
  if (!options_.splitwise && about.role != Role::kMixed)
    return done(fmt::format("role is '{}', which needs a router with --splitwise", name_of(about.role)));
  if (const InstancePtr known = find(about); known && known->healthy && known->about == about)
    return done("");
  probe(about.address, [this, about, done = std::move(done)](const std::string& fault, bool ours) {
    if (ours) return done("the router is busy: " + fault);
    done(fault.empty() ? admit(about) : fmt::format("{} is not healthy: {}", about.address.text(), fault));
  });
}

void Roster::adopt(const Registration& about) { add(about, {.permanent = true}); }

void Roster::leave(const Registration& about) {
  const InstancePtr known = find(about);
  if (!known || (!about.instance_id.empty() && about.instance_id != known->about.instance_id)) return;
  log::info("{} has left", title(known->about));
  known->left = true;
  remove(known);
  on_trouble_(*known, Trouble::kDoubtful, "it has left");
}

void Roster::suspect(const InstancePtr& instance, const std::string& cause) {
  if (!instance->healthy) return;
  set_health(instance, cause);
  check(instance);
}

InstancePtr Roster::find(const Registration& about) const {
  const auto found = std::ranges::find_if(instances_, [&](const InstancePtr& other) {
    return other->about.address == about.address && other->about.replica == about.replica;
  });
  return found == instances_.end() ? nullptr : *found;
}

std::string Roster::admit(const Registration& about) {
  const InstancePtr known = find(about);
  if (known) follow_weights(*known, about);
  if (known && known->about == about) {
    set_health(known, "");
    return "";
  }
  if (!known && instances_.size() >= kMaxInstances)
    return fmt::format("the router has {} instances already", kMaxInstances);
  if (known) remove(known);
  // An earlier process at this address may have had more replicas, whose checks would go on passing.
  std::vector<InstancePtr> earlier;
  std::ranges::copy_if(instances_, std::back_inserter(earlier), [&](const InstancePtr& other) {
    return other->about.address == about.address && other->about.instance_id != about.instance_id;
  });
  for (const InstancePtr& other : earlier) remove(other);
  if (known && known->about.instance_id != about.instance_id) earlier.push_back(known);
  add(about, {});
  log::info("{} has joined{}", title(about),
            about.numerics_id.empty() ? "" : ", with the numerics id " + about.numerics_id);
  const auto unlike = std::ranges::find_if(
      instances_, [&](const InstancePtr& other) { return other->about.numerics_id != about.numerics_id; });
  if (unlike != instances_.end()) {
    log::warning("{} and {} have different numerics ids, so a reply's bits will depend on its placement",
                 title(about), title((*unlike)->about));
  }
  for (const InstancePtr& other : earlier) on_trouble_(*other, Trouble::kLost, "it has restarted");
  return "";
}

void Roster::add(const Registration& about, Watch watch) {
  watches_[instances_.emplace_back(std::make_shared<Instance>(about))] = watch;
}

void Roster::remove(const InstancePtr& instance) {
  instance->healthy = false;
  watches_.erase(instance);
  std::erase(instances_, instance);
}

void Roster::probe(const Address& address, std::function<void(const std::string&, bool)> done) {
  upstream_.fetch(address, {.target = "/health"}, Seconds(options_.health_timeout_seconds),
                  [done = std::move(done)](const Fetched& reply) {
                    if (reply.status == 0) return done(reply.text, reply.our_fault);
                    done(reply.status == 200 ? "" : fmt::format("its /health gave {}", reply.status), false);
                  });
}

void Roster::check(const InstancePtr& instance) {
  const auto watch = watches_.find(instance);
  if (watch == watches_.end() || std::exchange(watch->second.checking, true)) return;
  probe(instance->about.address, [this, instance](const std::string& fault, bool ours) {
    if (!watches_.contains(instance)) return;
    watches_[instance].checking = false;
    if (ours) return log::debug("cannot check {} for now: {}", title(instance->about), fault);
    set_health(instance, fault);
    if (!fault.empty()) on_trouble_(*instance, Trouble::kDoubtful, fault);
  });
}

void Roster::check_all_later() {
  const Seconds interval(options_.health_interval_seconds);
  server_.post_after(std::chrono::ceil<std::chrono::milliseconds>(interval), [this] {
    for (const InstancePtr& instance : instances_) check(instance);
    check_all_later();
  });
}

void Roster::set_health(const InstancePtr& instance, const std::string& fault) {
  Watch& watch = watches_.at(instance);
  watch.failures = fault.empty() ? 0 : std::min(watch.failures + 1, kMaxFailedChecks);
  if (std::exchange(instance->healthy, fault.empty()) != fault.empty()) {
    if (fault.empty()) return log::info("{} is healthy again", title(instance->about));
    log::warning("{} gets no requests for now: {}", title(instance->about), fault);
  }
  if (watch.failures < kMaxFailedChecks || watch.permanent) return;
  log::warning("{} is dropped: {}", title(instance->about), fault);
  metrics_.dropped_instances.add(1);
  remove(instance);
  on_trouble_(*instance, Trouble::kLost, "it failed its health checks: " + fault);
}

}  // namespace baton::router

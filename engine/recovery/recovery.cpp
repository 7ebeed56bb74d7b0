#include "engine/recovery/recovery.h"

#include "common/log.h"

namespace baton {
namespace {

/// Enough for a GPU to record a decode step's graph, and to replay it.
constexpr int kProbeTokens = 4;

/// Longer than workers take to be found hanging.
Clock::duration steady_time(std::chrono::duration<double> stall_timeout) {
  return std::chrono::ceil<Clock::duration>(std::chrono::minutes(1) + 2 * stall_timeout);
}

metrics::Value& losses(metrics::Registry& registry, const char* cause) {
  return registry.counter("baton:worker_losses_total", "Groups of workers that were lost, or did not start.",
                          {{"cause", cause}});
}

}  // namespace

Recovery::Recovery(Scheduler& scheduler, std::chrono::duration<double> stall_timeout, Clock::time_point now,
                   std::string who)
    : scheduler_(scheduler),
      who_(std::move(who)),
      patience_(steady_time(stall_timeout), now),
      kills_(losses(registry_, "killed")),
      crashes_(losses(registry_, "crashed")),
      replacements_(registry_.counter("baton:worker_replacements_total", "Groups that took over.", {})),
      culprits_(registry_.counter("baton:requests_blamed_total", "Requests failed for killing workers.", {})),
      outages_(registry_.histogram("baton:worker_replacement_seconds", "From a loss until workers are ready.",
                                   {}, {.05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300})) {}

Recovery::Verdict Recovery::on_loss(const WorkerFailure& failure, Clock::time_point now) {
  const bool crash = !failure.from_outside;
  (crash ? crashes_ : kills_).add(1);
  if (failure.lasting) return {.fatal = failure};
  lost_at_ = lost_at_.value_or(now);
  probe_due_ = probe_due_ || crash;

  review(now);
  std::vector<Reach> in_flight = scheduler_.in_flight();
  std::erase_if(in_flight, [this](const Reach& run) { return run.job == probe_; });
  const std::optional<SequenceId> culprit = suspects_.on_loss(in_flight, crash, now);
  if (probe_) scheduler_.finish(*std::exchange(probe_, {}));
  scheduler_.reset(Scheduler::Workers::kReplaced);
  review(now);

  const Patience::Decision decision = patience_.on_loss(crash, now);
  if (!decision.give_up.empty()) {
    return {.fatal = WorkerFailure{
                fmt::format("the workers keep dying ({}), last: {}", decision.give_up, failure.message)}};
  }
  log::warning("{}{}; replacing the workers", who_, failure.message);
  if (culprit) culprits_.add(1);
  return {.culprit = culprit, .pause = decision.pause};
}

void Recovery::on_replaced(const WorkerInfo& workers, Clock::time_point now) {
  scheduler_.adopt_pool(workers.blocks, workers.swap_blocks, workers.pool.epoch);
  suspects_.on_workers_ready(now);
  patience_.on_workers_ready(now);
  const double outage = std::chrono::duration<double>(now - *std::exchange(lost_at_, {})).count();
  outages_.observe(outage);
  replacements_.add(1);
  log::info("{}replaced the workers in {:.3f} s; {} sequence(s) go on", who_, outage,
            scheduler_.stats().waiting);
  if (!probe_due_) return;
  const Job probe{.prompt = {0}, .max_output = scheduler_.limits().pool.longest_sequence(kProbeTokens)};
  probe_ = scheduler_.add(probe, {Choice{}}).front();
}

void Recovery::on_commit(std::span<const Progress> progress) {
  patience_.on_step();
  for (const Progress& made : progress) suspects_.on_progress(made);
}

void Recovery::review(Clock::time_point now) {
  suspects_.forget_ended([this](SequenceId id) { return !scheduler_.contains(id); });
  patience_.add_crashes(suspects_.take_unexplained_crashes(), now);
}

void Recovery::poll(Clock::time_point now) {
  review(now);
  if (probe_ && !scheduler_.contains(*probe_)) {
    probe_.reset();
    probe_due_ = false;
  }
  scheduler_.restrict_to(probe_ ? Restriction{.only = probe_} : suspects_.restriction(now));
}

}  // namespace baton

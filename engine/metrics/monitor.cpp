#include "engine/metrics/monitor.h"

#include <charconv>
#include <cmath>

#include "common/log_events.h"
#include "common/timeline.h"

namespace baton {
namespace {

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

double rounded(double value, double steps) { return std::round(value * steps) / steps; }

int replica_in(std::string_view who) {
  int replica = 0;
  who.remove_prefix(std::min(who.find_first_of("0123456789"), who.size()));
  std::from_chars(who.data(), who.data() + who.size(), replica);
  return replica;
}

}  // namespace

Monitor::Monitor(const Config& config, const EngineMetrics& engine, std::string who, Clock::time_point now)
    : engine_(engine),
      who_(std::move(who)),
      ranks_(config.parallel.tensor_parallel_size),
      interval_(config.observability.stats_interval_seconds),
      began_(now),
      ready_(registry_.gauge("baton:workers_ready", "Workers that can run steps.", {{"engine", "0"}})),
      busy_seconds_(registry_.counter("baton:worker_busy_seconds_total",
                                      "Time in which the workers had a step to run.", {{"engine", "0"}})) {
  ready_.set(ranks_);
  registry_
      .gauge("baton:workers", "Workers that the engine should have.",
             {{"device", config.device.device}, {"engine", "0"}, {"role", config.splitwise.role}})
      .set(ranks_);
}

void Monitor::on_submit(const StepRequest& step, Clock::time_point now) {
  if (in_flight_.empty()) busy_since_ = now;
  in_flight_.push_back({step.id, step.runs.size(), now});
  active_ = active_ || !step.runs.empty();
}

void Monitor::on_output(Clock::time_point now) {
  const Step step = in_flight_.front();
  in_flight_.pop_front();
  busy_seconds_.add(seconds(now - std::exchange(busy_since_, now)));
  if (timeline::enabled())
    timeline::flight("step in flight", step.submitted, {{"step", step.id}, {"sequences", step.sequences}});
}

void Monitor::on_workers_lost(Clock::time_point now) {
  in_flight_.clear();
  lost_at_ = now;
  ready_.set(0);
}

void Monitor::on_workers_replaced() {
  ready_.set(ranks_);
  if (timeline::enabled()) timeline::flight("replace workers", lost_at_, {});
}

void Monitor::poll(Clock::time_point now) {
  const EngineMetrics::Totals totals = engine_.totals();
  if (timeline::enabled() && std::exchange(traced_, totals).load != totals.load) {
    timeline::counters(who_ + "load", {{"running", totals.load.running},
                                       {"waiting", totals.load.waiting},
                                       {"KV cache %", rounded(100 * totals.load.cache_usage, 100)}});
  }
  active_ = active_ || totals != at_beginning_ || totals.load.running + totals.load.waiting > 0;
  // An interval begins with its first work, so that a rest before that does not dilute the rates.
  if (!active_) began_ = now;
  if (interval_.count() == 0 || now - began_ < interval_) return;
  log_line(totals, seconds(now - began_));
  began_ = now;
  at_beginning_ = totals;
  active_ = false;
}

void Monitor::log_line(const EngineMetrics::Totals& totals, double seconds) const {
  const auto gain = [&](double EngineMetrics::Totals::* count) {
    return totals.*count - at_beginning_.*count;
  };
  const double prompt = gain(&EngineMetrics::Totals::prompt_tokens) / seconds;
  const double generation = gain(&EngineMetrics::Totals::generation_tokens) / seconds;
  const double queries = gain(&EngineMetrics::Totals::prefix_queries);
  const double preemptions = gain(&EngineMetrics::Totals::preemptions);
  const auto& [running, waiting, cache_usage] = totals.load;
  std::string line = fmt::format(
      "{}prompt {:.1f} tokens/s, generation {:.1f} tokens/s; {} running, {} waiting; KV cache {:.1f}%", who_,
      prompt, generation, running, waiting, 100 * cache_usage);
  std::optional<double> hit_rate;
  if (queries > 0) {
    hit_rate = rounded(gain(&EngineMetrics::Totals::prefix_hits) / queries, 1e4);
    line += fmt::format(", prefix hits {:.1f}%", 100 * *hit_rate);
  }
  if (preemptions > 0) line += fmt::format("; {} preempted", preemptions);
  log::event("stats", line,
             {{"replica", replica_in(who_)},
              {"seconds", rounded(seconds, 1e6)},
              {"prompt_tokens_per_second", rounded(prompt, 100)},
              {"generation_tokens_per_second", rounded(generation, 100)},
              {"running", running},
              {"waiting", waiting},
              {"kv_cache_usage", rounded(cache_usage, 1e4)},
              {"prefix_cache_hit_rate", hit_rate},
              {"preemptions", static_cast<int64_t>(preemptions)}});
}

}  // namespace baton

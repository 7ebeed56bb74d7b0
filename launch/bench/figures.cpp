#include "launch/bench/figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace baton::bench {
namespace {

Figure speed(std::string name, double tokens, double seconds, double ideal_seconds) {
  return {.name = std::move(name),
          .value = tokens / seconds,
          .limit = ideal_seconds > 0 ? std::optional(tokens / ideal_seconds) : std::nullopt};
}

void add_percentiles(const std::string& name, const std::vector<double>& seconds, double ideal_seconds,
                     std::vector<Figure>& figures) {
  for (const int percent : {50, 90, 99}) {
    figures.push_back({.name = fmt::format("{}, p{}", name, percent),
                       .is_latency = true,
                       .value = 1000 * percentile(seconds, percent / 100.0),
                       .limit = ideal_seconds > 0 ? std::optional(1000 * ideal_seconds) : std::nullopt});
  }
}

/// The limits are those of a request that has the machine to itself.
std::vector<Figure> latencies(Workload workload, std::span<const CallTimes> calls,
                              const std::optional<Machine>& machine) {
  std::vector<double> first, gaps;
  for (const CallTimes& call : calls) {
    first.push_back(call.events.front() - call.due);
    for (size_t i = 1; i < call.events.size(); ++i) gaps.push_back(call.events[i] - call.events[i - 1]);
  }
  workload.requests = 1;
  const IdealTimes ideal = machine ? ideal_times(workload, machine->model, machine->rates) : IdealTimes{};
  std::vector<Figure> figures;
  add_percentiles(workload.name + ", first token", first, ideal.prompts, figures);
  add_percentiles(workload.name + ", between tokens", gaps, ideal.decoding / (workload.new_tokens - 1),
                  figures);
  return figures;
}

}  // namespace

std::optional<double> Figure::share() const {
  if (!limit) return std::nullopt;
  return is_latency ? *limit / value : value / *limit;
}

std::vector<Figure> figures_of(const Workload& workload, std::span<const CallTimes> calls,
                               const std::optional<Machine>& machine) {
  using enum Workload::Kind;
  if (workload.kind == kPoisson) return latencies(workload, calls, machine);
  const IdealTimes ideal = machine ? ideal_times(workload, machine->model, machine->rates) : IdealTimes{};
  const double seconds = std::ranges::max(calls, {}, &CallTimes::ended).ended;
  if (workload.kind == kLong) {
    const double first = calls.front().events.front();
    return {speed(workload.name + ", prefill", workload.prompt_tokens, first, ideal.prompts),
            speed(workload.name + ", decode", workload.new_tokens - 1, seconds - first, ideal.decoding)};
  }
  const double counted = workload.kind == kPrefill ? workload.prompt_tokens : workload.new_tokens;
  return {speed(workload.name, workload.requests * counted, seconds, ideal.prompts + ideal.decoding)};
}

double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - std::floor(place));
}

}  // namespace baton::bench

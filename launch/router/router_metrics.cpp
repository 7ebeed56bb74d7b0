#include "launch/router/router_metrics.h"

#include <fmt/core.h>

#include <map>
#include <sstream>

namespace baton::router {
namespace {

metrics::Value& counter(metrics::Registry& registry, const std::string& name, std::string_view help,
                        metrics::Labels labels = {}) {
  return registry.counter("baton:router_" + name + "_total", help, std::move(labels));
}

metrics::Value& outcome(metrics::Registry& registry, const char* name) {
  return counter(registry, "requests", "Proxied requests, by how they ended.", {{"outcome", name}});
}

/// A quote inside a label's value is escaped, so no value can pass for the label.
std::string with_engine_label(std::string sample, size_t engine) {
  constexpr std::string_view kAlone = "engine=\"0\"";
  const std::string label = fmt::format("engine=\"{}\"", engine);
  for (const char separator : {'{', ','}) {
    const size_t at = sample.find(separator + std::string(kAlone));
    if (at != std::string::npos) return sample.replace(at + 1, kAlone.size(), label);
  }
  const size_t name_end = sample.find_first_of("{ ");
  return sample[name_end] == '{' ? sample.insert(name_end + 1, label + ',')
                                 : sample.insert(name_end, '{' + label + '}');
}

}  // namespace

RouterMetrics::RouterMetrics()
    : answered(outcome(registry_, "answered")),
      hung_up(outcome(registry_, "hung_up")),
      failed(outcome(registry_, "failed")),
      unplaced(outcome(registry_, "no_instance")),
      refused(outcome(registry_, "refused")),
      retries(counter(registry_, "retries", "Requests sent on to another instance.")),
      without_prefill(counter(registry_, "without_prefill", "Prompts sent to a decode instance alone.")),
      crossings(
          counter(registry_, "numerics_crossings", "Requests that passed between unequal numerics ids.")),
      prompt_bytes(counter(registry_, "prompt_bytes", "Bytes of the prompts that were placed.")),
      matched_bytes(counter(registry_, "matched_bytes", "Prompt bytes that their instance had seen before.")),
      resumed(counter(registry_, "resumed", "Times that an instance went on from another's tokens.")),
      stopped(
          counter(registry_, "stopped", "Requests given up because too many instances ended under them.")),
      waiting(registry_.gauge("baton:router_waiting_requests", "Requests that wait for an instance.", {})),
      kept_bytes(registry_.gauge("baton:router_kept_bytes", "The bodies and notes of open requests.", {})),
      refused_registrations(counter(registry_, "refused_registrations", "Registrations that were refused.")),
      dropped_instances(
          counter(registry_, "dropped_instances", "Instances dropped for failed health checks.")),
      first_byte_seconds(registry_.histogram("baton:router_time_to_first_byte_seconds",
                                             "From a prompt's arrival to the start of its reply.", {},
                                             {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5,
                                              0.75, 1, 2.5, 5, 10, 20, 40, 160, 640})) {}

std::string_view RouterMetrics::name_of_outcome(const metrics::Value& outcome) const {
  if (&outcome == &answered) return "answered";
  if (&outcome == &hung_up) return "hung_up";
  if (&outcome == &unplaced) return "no_instance";
  return &outcome == &refused ? "refused" : "failed";
}

std::string RouterMetrics::render(std::span<const InstancePtr> instances) const {
  metrics::Registry now;
  for (const Role role : kRoles) {
    now.gauge("baton:router_instances", "Healthy instances.", {{"role", std::string(name_of(role))}})
        .set(count_healthy(instances, role));
  }
  for (const InstancePtr& instance : instances) {
    const metrics::Labels labels{{"address", instance->about.name()},
                                 {"role", std::string(name_of(instance->about.role))}};
    now.gauge("baton:router_instance_load", "Prompts that an instance is working on.", labels)
        .set(instance->load);
    counter(now, "instance_prompts", "Prompts placed on an instance.", labels)
        .set(static_cast<double>(instance->placed));
  }
  return registry_.render() + now.render();
}

// The format wants a metric's lines together, under one HELP.
std::string merge_engine_metrics(std::span<const std::string> texts) {
  std::map<std::string, std::string> by_help;
  for (size_t engine = 0; engine < texts.size(); ++engine) {
    std::istringstream lines(texts[engine]);
    std::string help;
    bool is_new = false;
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("# HELP")) is_new = !by_help.contains(help = line);
      if (!line.starts_with('#')) {
        by_help[help] += with_engine_label(line, engine) + '\n';
      } else if (is_new) {
        by_help[help] += line + '\n';
      }
    }
  }
  std::string merged;
  for (const auto& [help, lines] : by_help) merged += lines;
  return merged;
}

}  // namespace baton::router

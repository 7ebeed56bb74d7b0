#include "launch/bench/profile.h"

#include <fmt/core.h>

#include <algorithm>

#include "launch/bench/table.h"
#include "worker/step_profile.h"

namespace baton::bench {

void Profile::add(const std::vector<Json>& steps) {
  for (const Json& step : steps) {
    Steps& kind = step["rows"] == step["sequences"] ? decoding_ : prompts_;
    ++kind.count;
    kind.rows += step["rows"].as_number();
    for (const auto& [name, numbers] : step["parts"].as_object()) {
      if (&step == steps.data() && name == StepProfile::kBetweenSteps) continue;
      Part& part = kind.parts[name];
      part.nanoseconds += numbers.as_array().at(0).as_number();
      part.bytes += numbers.as_array().at(1).as_number();
      part.operations += numbers.as_array().at(2).as_number();
    }
  }
}

Json Profile::to_json() const {
  Json::Array kinds;
  for (const Steps* steps : {&prompts_, &decoding_}) {
    if (steps->count == 0) continue;
    std::vector<std::pair<std::string, Part>> longest_first(steps->parts.begin(), steps->parts.end());
    std::ranges::sort(longest_first, {}, [](const auto& part) { return -part.second.nanoseconds; });
    Json parts;
    double total = 0;
    for (const auto& [name, part] : longest_first) {
      total += part.nanoseconds;
      parts.set(name, Json::Object{{"microseconds", part.nanoseconds / 1000 / steps->count},
                                   {"bytes", part.bytes / steps->count},
                                   {"operations", part.operations / steps->count}});
    }
    kinds.emplace_back(Json::Object{{"kind", steps == &prompts_ ? "prompt" : "decode"},
                                    {"steps", static_cast<int64_t>(steps->count)},
                                    {"rows", steps->rows / steps->count},
                                    {"microseconds", total / 1000 / steps->count},
                                    {"parts", parts}});
  }
  return kinds;
}

std::string format_profile(const std::string& workload, const Json& profile) {
  std::string text;
  for (const Json& steps : profile.as_array()) {
    const double total = steps["microseconds"].as_number();
    std::vector<std::vector<std::string>> rows{{"part", "us a step", "%", "GB/s", "GOP/s"}};
    for (const auto& [name, part] : steps["parts"].as_object()) {
      const double time = part["microseconds"].as_number();
      const auto rate = [time](const Json& amount) {
        return amount.as_number() > 0 ? format_number(amount.as_number() / time / 1000) : "";
      };
      rows.push_back({name, format_number(time), fmt::format("{:.1f}", 100 * time / total),
                      rate(part["bytes"]), rate(part["operations"])});
    }
    text += fmt::format("\n{}: {} {} steps, of {:.1f} rows and {} ms on average\n\n{}", workload,
                        steps["steps"].as_int(), steps["kind"].as_string(), steps["rows"].as_number(),
                        format_number(total / 1000), format_table(rows));
  }
  return text;
}

}  // namespace baton::bench

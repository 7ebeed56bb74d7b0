#include "launch/bench/report.h"

#include <fmt/core.h>

#include <algorithm>

#include "launch/bench/profile.h"
#include "launch/bench/table.h"

namespace baton::bench {
namespace {

Json summarise(const std::vector<Figure>& rounds) {
  std::vector<double> values, limits, shares;
  for (const Figure& figure : rounds) {
    values.push_back(figure.value);
    if (!figure.limit) continue;
    limits.push_back(*figure.limit);
    shares.push_back(*figure.share());
  }
  const auto median = [](const std::vector<double>& all) {
    return all.empty() ? Json() : percentile(all, 0.5);
  };
  return Json::Object{{"median", median(values)},
                      {"limit", median(limits)},
                      {"share", median(shares)},
                      {"rounds", Json::Array(values.begin(), values.end())}};
}

std::string describe_server(const Json& server) {
  const auto number = [&](std::string_view key, double unit = 1) {
    return format_number(server[key].as_number() / unit);
  };
  return fmt::format("{} in {}, on {} with {} threads\n", server["model"].as_string(),
                     server["format"].as_string(), server["device"].as_string(), server["threads"].as_int()) +
         fmt::format("Ready in {} s, with {} MB of the host's memory\n", number("start_seconds"),
                     number("memory_bytes", 1e6)) +
         fmt::format(
             "A step reads {} MB of weights ({} bits each), and {} kB of KV for each token of context\n",
             number("weight_bytes", 1e6), number("bits_a_weight"), number("kv_bytes_a_token", 1e3));
}

std::string describe_limits(const Json& limits) {
  if (limits.is_null()) return "No limits were measured here; --bandwidth and --peak can give them\n";
  std::string text =
      fmt::format("Limits: reads {} GB/s", format_number(limits["bandwidth"].as_number() / 1e9));
  for (const auto& [type, peak] : limits["peaks"].as_object()) {
    text += fmt::format("; {} {} GOP/s", type, format_number(peak["operations"].as_number() / 1e9));
    if (peak["instruction"].is_string()) text += fmt::format(" ({})", peak["instruction"].as_string());
  }
  return fmt::format("{}\nThe shares are of the {} peak\n", text, limits["peak_in_use"].as_string());
}

std::string with_range(const Json& result) {
  std::string median = format_number(result["median"].as_number());
  const Json::Array& rounds = result["rounds"].as_array();
  if (rounds.size() == 1) return median;
  const auto [low, high] =
      std::ranges::minmax(rounds, {}, [](const Json& value) { return value.as_number(); });
  return fmt::format("{} ({}-{})", median, format_number(low.as_number()), format_number(high.as_number()));
}

std::string format_figures(const Json::Array& figures) {
  const Json::Object& servers = figures.front()["servers"].as_object();
  const bool limited = !servers.front().second["limit"].is_null();
  std::vector<std::vector<std::string>> rows{{"median (range)"}};
  if (limited) rows[0].emplace_back("limit");
  for (const auto& [label, first] : servers) {
    rows[0].push_back(label);
    if (limited) rows[0].emplace_back("share");
  }
  for (const Json& figure : figures) {
    auto& row = rows.emplace_back();
    row.push_back(fmt::format("{}, {}", figure["name"].as_string(), figure["unit"].as_string()));
    for (const auto& [label, result] : figure["servers"].as_object()) {
      if (limited && row.size() == 1) row.push_back(format_number(result["limit"].as_number()));
      row.push_back(with_range(result));
      if (limited) row.push_back(fmt::format("{:.0f}%", 100 * result["share"].as_number()));
    }
  }
  return format_table(rows);
}

}  // namespace

void Results::add(size_t server, const Figure& figure) {
  auto row = std::ranges::find(rows_, figure.name, &Row::name);
  if (row == rows_.end())
    row = rows_.insert(row, {figure.name, std::vector<std::vector<Figure>>(servers_.size())});
  row->rounds[server].push_back(figure);
}

Json Results::to_json() const {
  Json::Array figures;
  for (const Row& row : rows_) {
    Json servers;
    for (size_t i = 0; i < servers_.size(); ++i) servers.set(servers_[i], summarise(row.rounds[i]));
    figures.emplace_back(Json::Object{
        {"name", row.name}, {"unit", row.rounds[0][0].is_latency ? "ms" : "tokens/s"}, {"servers", servers}});
  }
  return figures;
}

std::string format_report(const Json& report) {
  std::string text =
      fmt::format("baton {}, on {}\n", report["version"].as_string(), report["hardware"].as_string());
  if (!report["server"].is_null())
    text += describe_server(report["server"]) + describe_limits(report["limits"]);
  text += '\n' + format_figures(report["figures"].as_array());
  for (const auto& [workload, profile] : report["profiles"].as_object())
    text += format_profile(workload, profile);
  return text;
}

}  // namespace baton::bench

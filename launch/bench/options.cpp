#include "launch/bench/options.h"

#include <algorithm>
#include <set>

#include "common/errors.h"
#include "launch/bench/workload.h"
#include "launch/client/endpoint.h"

namespace baton::bench {
namespace {

void check_range(std::string_view flag, double value, double least, double most) {
  if (!(value >= least && value <= most)) reject("{} is {}; expected {} to {}", flag, value, least, most);
}

}  // namespace

Target Target::parse(std::string_view text) {
  const size_t equals = text.substr(0, text.find("://")).rfind('=');
  const std::string url = client::base_url(text.substr(equals + 1)).value_or("");
  if (url.empty() || equals == 0 || client::has_control(text)) {
    reject("--url is '{}'; expected [LABEL=]URL, such as llama.cpp=http://127.0.0.1:8080", text);
  }
  return {equals == std::string_view::npos ? url.substr(url.find("://") + 3)
                                           : std::string(text.substr(0, equals)),
          url};
}

void Options::check(bool own_server) const {
  if (!own_server && others.empty()) reject("there is nothing to measure; give a MODEL, or a server's --url");
  if (workloads.empty()) reject("--workloads is empty");
  for (const std::string& workload : workloads) {
    Workload::parse(workload);
    if (std::ranges::count(workloads, workload) > 1) reject("--workloads has '{}' twice", workload);
  }
  check_range("--rounds", rounds, 1, 1000);
  check_range("--request-rate", request_rate, 0.001, 1e6);
  check_range("--vocabulary", vocabulary, 1, 1e9);
  check_range("--timeout", timeout_seconds, 0.001, 1e6);
  if (client::has_control(api_key)) reject("--api-key holds a control character");

  std::set<std::string_view> labels;
  if (own_server) labels.insert(kOwnLabel);
  for (const Target& other : others) {
    if (!labels.insert(other.label).second)
      reject("two servers are called '{}'; name one with --url LABEL=URL", other.label);
  }

  if (bandwidth.has_value() != peak.has_value()) reject("--bandwidth and --peak go together");
  if (!bandwidth) return;
  if (!own_server) reject("--bandwidth and --peak need a MODEL, whose size sets the limits");
  check_range("--bandwidth", *bandwidth, 0.001, 1e9);
  check_range("--peak", *peak, 0.001, 1e9);
}

}  // namespace baton::bench

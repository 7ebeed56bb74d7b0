// The flags of `baton bench`, apart from those of the server that it starts.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::bench {

/// A server to measure.
struct Target {
  std::string label;
  std::string url;  // without /v1

  /// [LABEL=]URL. Throws InputError.
  static Target parse(std::string_view text);
};

/// The label of the server that the command starts itself.
constexpr std::string_view kOwnLabel = "baton";

struct Options {
  std::vector<std::string> workloads = {"prefill", "decode", "serve"};
  int rounds = 3;
  double request_rate = 1;  // of Poisson arrivals, a second
  bool json = false;

  std::vector<Target> others;
  std::string api_key, ca_file;  // for those
  int vocabulary = 30000;        // without a server of our own, whose model would say
  double timeout_seconds = 600;

  std::optional<double> bandwidth, peak;  // GB/s and GOP/s, in place of measuring them

  /// Throws InputError naming the flag.
  void check(bool own_server) const;
};

}  // namespace baton::bench

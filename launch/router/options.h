// What `baton router` is told.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace baton::router {

enum class Policy { kCacheAware, kRoundRobin };

struct Options {
  std::string host = "127.0.0.1";
  int port = 9000;  // 0: any free port
  bool splitwise = false;
  Policy policy = Policy::kCacheAware;
  std::string cluster_key;  // required unless `host` is a loopback address
  double request_timeout_seconds = 1800;
  double health_interval_seconds = 2;
  double health_timeout_seconds = 5;
  double failover_wait_seconds = 30;
  int max_concurrency = -1;        // open requests; -1: any number
  double max_waiting_seconds = 0;  // of a request that every instance answers with 429; -1: any time
  std::optional<int64_t> seed;     // of the seeds that requests are given
  /// Off before a server's replicas. They fail for good only together, so a 500 is the request's own.
  bool retry_after_500 = true;

  /// Throws InputError naming the flag of the first value that cannot work.
  void check() const;
};

}  // namespace baton::router

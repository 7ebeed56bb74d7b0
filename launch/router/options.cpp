#include "launch/router/options.h"

#include "common/address.h"
#include "common/errors.h"

namespace baton::router {
namespace {

/// Written so that NaN fails.
void check_seconds(std::string_view flag, double value, double least = 0.01) {
  if (!(value >= least && value <= 1e7)) reject("{} is {}; expected {} to 10000000", flag, value, least);
}

}  // namespace

void Options::check() const {
  if (port < 0 || port > 65535) reject("--port is {}; expected 0 to 65535", port);
  check_seconds("--request-timeout-secs", request_timeout_seconds);
  check_seconds("--health-check-interval-secs", health_interval_seconds);
  check_seconds("--health-check-timeout-secs", health_timeout_seconds);
  check_seconds("--failover-wait-secs", failover_wait_seconds, 0);
  if (max_waiting_seconds != -1) check_seconds("--max-waiting-time", max_waiting_seconds, 0);
  if (cluster_key.empty() && !is_loopback(host)) {
    reject(
        "on --host '{}' any machine could register and be sent your users' requests; give the router and "
        "every instance the same --cluster-key (or BATON_CLUSTER_KEY), or keep to a loopback address",
        host);
  }
}

}  // namespace baton::router

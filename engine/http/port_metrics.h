// What a server or a router tells of its own port in /metrics. docs/metrics.md lists it.
#pragma once

#include <string>

#include "engine/http/transport/server.h"
#include "engine/metrics/registry.h"

namespace baton {

/// Prometheus text. Only the server's I/O thread may call.
inline std::string port_metrics(const http::Server& server) {
  http::PortFigures figures = server.figures();
  // A rate misses the first event of a series that was not there before it.
  for (const int usual : {400, 401, 404, 408, 413, 429, 500, 502, 503, 504})
    figures.errors.try_emplace(usual);
  metrics::Registry now;
  for (const auto& [status, count] : figures.errors) {
    now.counter("baton:http_errors_total", "Replies with a status of 400 or more.",
                {{"status", std::to_string(status)}})
        .set(static_cast<double>(count));
  }
  now.gauge("baton:http_connections", "Clients that are connected.", {})
      .set(static_cast<double>(figures.connections));
  now.gauge("baton:http_connections_limit", "Clients beyond this number get 429.", {})
      .set(static_cast<double>(server.limits().connections));
  return now.render();
}

}  // namespace baton

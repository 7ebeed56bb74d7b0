// Runs a call on the engine, and carries its updates to the client.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "engine/http/call.h"
#include "engine/http/quota.h"
#include "engine/http/transport/exchange.h"
#include "engine/http/transport/server.h"
#include "engine/http/transport/work_pool.h"

namespace baton {

class Engine;

/// All three must live until the exchange's connection has closed and the pool has stopped.
struct Services {
  Engine& engine;
  http::Server& server;
  http::WorkPool& pool;
};

/// On what a call is taken.
struct Terms {
  /// Given back before the reply's last bytes leave, so that its client can ask again at once.
  Quota::Ticket ticket;
  /// A call that has been queued for so long gets 429. A stream's head then waits for its first event.
  std::optional<std::chrono::duration<double>> max_wait;
};

/// Submits the call's requests, all or none, and returns. A hang-up aborts them. Throws http::Error 429 or
/// 503, before anything is sent, if the engine cannot take them.
void start_generation(Call call, std::shared_ptr<http::Exchange> exchange, Services services, Terms terms);

}  // namespace baton

// How a worker hears from its engine and answers, wherever that runs. control.h spells out the dialogue.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "common/futex.h"
#include "worker/process/control.h"

namespace baton {

/// The worker's thread makes all calls, but where another may.
class EngineLine {
 public:
  virtual ~EngineLine() = default;

  /// Both may wait for the slowest rank, which the engine watches. They throw when the engine is gone.
  virtual WorkerSetup await_setup() = 0;
  virtual CacheOrder await_cache_order() = 0;
  /// Any thread may call it.
  virtual void report(const WorkerReport& report) = 0;

  /// The next step or masks, or nothing at the deadline. Polls for `spin` before it sleeps.
  virtual std::optional<std::string> receive(std::chrono::microseconds spin, Deadline deadline) = 0;
  /// Sends a step's output. Only rank 0 does.
  virtual void answer(std::string_view output) = 0;

  /// After await_setup: a word that changes while this rank gets on. From `initialize_cache` on, all ranks
  /// count the same events from 0, so in a stall the lowest count belongs to the rank that the others wait
  /// for.
  virtual Futex& progress() = 0;

  /// For a worker that is not the engine's child, whose main thread calls it over and over. It keeps the
  /// engine informed, waits for a moment, and returns false once the engine has let go.
  virtual bool tend() = 0;
};

}  // namespace baton

// An engine and its workers inside someone else's program: what `baton serve` starts, less HTTP and signals.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "baton/start_options.h"
#include "engine/engine.h"

namespace baton {

class WeightControl;

struct EngineOrder {
  std::string model;               // a folder or a hub id
  std::vector<std::string> flags;  // of `baton serve`
  Config defaults;                 // what holds where they are silent
  std::vector<int> cpus;           // for the engine and its workers; empty: those of the calling thread
  /// Called once, on the engine's thread, if the workers are lost for good.
  std::function<void(const std::string& reason)> on_failure;
};

/// Any thread may make it, and any but the engine's may destroy it. That ends the open requests with an
/// error, and then the workers.
class LocalEngine {
 public:
  /// Returns when the workers are ready. Throws std::invalid_argument, std::runtime_error, or what the hook
  /// does.
  LocalEngine(EngineOrder order, const StartOptions& options);
  LocalEngine(const LocalEngine&) = delete;
  LocalEngine& operator=(const LocalEngine&) = delete;
  ~LocalEngine();

  Engine& engine() const;
  /// Null without --dynamic-load-weight.
  WeightControl* control() const;
  /// Settled: it has the longest sequence, the runner and the device.
  const Config& config() const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

/// The program that workers run, with no link in its path. The plugins lie beside it. Throws InputError.
std::filesystem::path find_worker_program(const StartOptions& options);

}  // namespace baton

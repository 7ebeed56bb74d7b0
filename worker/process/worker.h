// One rank: loads its share of the model, then runs the steps that the engine queues.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "worker/model_runner_base.h"
#include "worker/process/engine_line.h"

namespace baton {

using RunnerFactory = std::function<std::unique_ptr<ModelRunnerBase>(const RunnerSetup&, Collectives&)>;

class Worker {
 public:
  /// `line` must outlive it. `ranks` exchanges through the hosts' memory.
  Worker(const RunnerSetup& setup, EngineLine& line, std::unique_ptr<Collectives> ranks,
         const RunnerFactory& make_runner);

  /// Throws InputError for a bad checkpoint, or too little memory.
  RunnerProfile load();
  /// Without a splitwise role the pool has no ranks, and `report` is never called.
  PoolDescription initialize_cache(int blocks, uint64_t epoch, std::function<void(TransferReport)> report);

  /// Waits for the next step, runs it, and on rank 0 sends its output. Or else passes on the
  /// WeightOrder that comes in its place. Throws PeerTimeout.
  void run_step();

 private:
  std::string next_message();
  void accept(std::string_view message);
  const StepRequest* peek_next();

  bool has_peers_;
  EngineLine& line_;
  Futex& progress_;
  std::unique_ptr<Collectives> collectives_;
  std::unique_ptr<ModelRunnerBase> runner_;
  // Received, and not yet run. At most one is set.
  std::optional<StepRequest> next_step_;
  std::optional<WeightOrder> next_order_;
};

}  // namespace baton

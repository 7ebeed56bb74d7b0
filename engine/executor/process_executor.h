// The executor whose workers are processes: its own children, or the ranks of a launcher such as mpirun.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>

#include "common/config.h"
#include "common/host.h"
#include "engine/executor.h"
#include "engine/executor/rank_plan.h"
#include "engine/executor/rank_process.h"
#include "worker/model_spec.h"
#include "worker/process/control.h"

namespace baton {

struct ExecutorSetup {
  Config config;                 // checked, with model.max_model_len set and the device chosen
  std::filesystem::path folder;  // the checkpoint
  ModelSpec spec;
  int sampled_vocabulary = 0;
  std::filesystem::path program;  // what a worker runs: `baton`, of the same build as this library
  Host host;
  std::optional<int64_t> memory_share;  // of the host's; unset: all that is available
  Replicas replicas;
};

/// Starts a worker for each rank, and returns when all are ready for steps. It installs no signal handler,
/// and the workers outlive the calling thread but not the process.
///
/// Throws InputError for a checkpoint or flag that cannot work, WorkerLost when a worker dies or stalls, and
/// std::runtime_error when `stop` is requested. No worker is left then.
std::unique_ptr<Executor> start_process_executor(const ExecutorSetup& setup,
                                                 const std::stop_token& stop = {});

/// What it takes for its queue and its exchange area. The device must have been chosen.
int64_t shared_memory_bytes(const Config& config, const ModelSpec& spec);

struct RankSeat {
  std::string name;  // for messages
  WorkerSetup order;
  std::shared_ptr<RankProcess> process;
};

/// The same with ranks that are running already, and have an exchange area of their own.
std::unique_ptr<Executor> start_launched_executor(const ParallelConfig& parallel, std::vector<RankSeat> seats,
                                                  const std::stop_token& stop);

/// WorkerSetup::config.
std::string config_for_workers(Config config);

}  // namespace baton

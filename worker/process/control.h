// What the engine and a worker tell each other outside of steps, over the worker's EngineLine.
//
//   engine   WorkerSetup                 CacheOrder
//   worker               RunnerProfile              WorkerReady    ... steps, through the queue ...
//
// Once it is ready, it may send a TransferReport at any time, and WeightReports about a WeightOrder. A worker
// that cannot go on sends a WorkerError, at any point, and exits.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "comm/kv_transfer_wire.h"
#include "comm/weight_orders.h"
#include "worker/model_runner_base.h"

namespace baton {

/// Where an engine's child finds its end of the socket. It inherits no other descriptor but the standard
/// three and kCudaPluginDescriptor.
constexpr int kControlDescriptor = 3;

/// The shared memory whose descriptors come with WorkerSetup, in this order.
enum SharedRegion { kQueueRegion, kProgressRegion, kExchangeRegion, kSharedRegions };

/// RunnerSetup as it travels.
struct WorkerSetup {
  std::string config;  // JSON
  std::string folder;
  int sampled_vocabulary = 0;
  int threads = 1;
  int64_t memory_budget = 0;
  std::vector<int> cores;
  int host = 0;
  int reader = 0;  // its place among the ranks that read the queue
};

struct CacheOrder {
  int blocks = 0;
  uint64_t epoch = 0;
};

struct WorkerReady {
  int blocks = 0;
  PoolDescription pool;  // with this rank alone, or with none
};

struct WorkerError {
  std::string message;
  /// The user's fault, such as a bad checkpoint, and no more this rank's than another's.
  bool bad_input = false;
  bool from_outside = false;  // see WorkerFailure; only the engine sets it
};

using WorkerReport = std::variant<RunnerProfile, WorkerReady, WorkerError, TransferReport, WeightReport>;

BATON_WIRE_FIELDS(WorkerSetup, config, folder, sampled_vocabulary, threads, memory_budget, cores, host,
                  reader)
BATON_WIRE_FIELDS(CacheOrder, blocks, epoch)
BATON_WIRE_FIELDS(RunnerProfile, blocks, swap_blocks, prefill_chunk, weights_digest, numerics, weights_dtype)
BATON_WIRE_FIELDS(WorkerReady, blocks, pool)
BATON_WIRE_FIELDS(WorkerError, message, bad_input, from_outside)

}  // namespace baton

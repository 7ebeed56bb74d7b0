// What is decided about the ranks at start, as functions of plain data.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/host.h"
#include "engine/executor.h"
#include "worker/model_runner_base.h"

namespace baton {

/// What a process needs beyond a runner's budget: code, stacks, messages, and the engine's requests.
constexpr int64_t kEngineReserve = int64_t{32} << 20;
constexpr int64_t kWorkerReserve = int64_t{16} << 20;

/// The data-parallel replicas that share a host.
struct Replicas {
  std::vector<int> threads;  // of each; empty: there is only one
  int own = 0;
};

struct Resources {
  int cores = 1;
  int64_t available_memory = 0;
  int64_t shared_memory = 0;  // what the queue and the collectives will take of it
  std::vector<Core> layout;   // Host::cores()
  Replicas replicas;
};

struct RankPlan {
  std::vector<int> threads;             // for each rank; at least 1
  int64_t memory_budget = 0;            // the same for each
  std::vector<std::vector<int>> cores;  // for each rank, from place_ranks
};

/// Throws InputError, naming the largest usable size, when there are more ranks than query heads.
void check_rank_count(int ranks, const ModelSpec& spec);

/// Throws InputError, stating the bytes needed and available, when nothing is left for the model.
RankPlan plan_ranks(const Config& config, const Resources& resources);

/// The pool that every rank can hold, and the id of the numerics, which depends on no split of the weights.
/// Throws InputError when the ranks would not compute the same bits, and calls them by `names` if given.
WorkerInfo agree_on(std::span<const RunnerProfile> profiles, std::span<const std::string> names = {});

/// The instance's pool, from each rank's description of its own part.
PoolDescription join_pools(std::span<const PoolDescription> parts);

}  // namespace baton

#include "engine/executor/rank_plan.h"

#include <algorithm>
#include <cmath>

#include "common/errors.h"
#include "common/hash.h"
#include "common/placement.h"

namespace baton {
namespace {

/// Appends each rank's share, which is at least 1.
void deal_threads(int threads, int ranks, std::vector<int>& shares) {
  for (int rank = 0; rank < ranks; ++rank)
    shares.push_back(std::max(1, threads / ranks + (rank < threads % ranks ? 1 : 0)));
}

std::vector<std::vector<int>> own_cores(const std::vector<int>& own_threads, const Resources& resources) {
  if (resources.replicas.threads.empty()) return place_ranks(resources.layout, own_threads);
  const int ranks = static_cast<int>(own_threads.size());
  std::vector<int> all_threads;
  for (const int threads : resources.replicas.threads) deal_threads(threads, ranks, all_threads);
  const std::vector<std::vector<int>> all = place_ranks(resources.layout, all_threads);
  const auto first = all.begin() + int64_t{resources.replicas.own} * ranks;
  return {first, first + ranks};
}

}  // namespace

void check_rank_count(int ranks, const ModelSpec& spec) {
  if (ranks <= spec.heads) return;
  reject("--tensor-parallel-size is {}, but the model has {} query heads, so the largest usable size is {}",
         ranks, spec.heads, spec.heads);
}

RankPlan plan_ranks(const Config& config, const Resources& resources) {
  const int ranks = config.parallel.tensor_parallel_size;
  // With GPUs, --gpu-memory-utilization is a share of their memory and not of the host's.
  const bool on_gpus = config.device.device == "cuda";
  const double share = on_gpus || config.cache.free_memory_fraction ? 1 : config.cache.memory_utilization;
  const auto usable = static_cast<int64_t>(static_cast<double>(resources.available_memory) * share);
  const int64_t fixed = resources.shared_memory + kEngineReserve + ranks * kWorkerReserve;
  if (usable - fixed < ranks) {
    if (on_gpus)
      reject("not enough host memory: {} bytes are needed, and {} bytes are available", fixed, usable);
    reject(
        "not enough memory: {} bytes are needed before any weights ({} of them shared memory), and {} bytes "
        "are available (--gpu-memory-utilization {} of {}); a lower --max-num-batched-tokens or "
        "--tensor-parallel-size needs less",
        fixed, resources.shared_memory, usable, share, resources.available_memory);
  }
  if (const double swap = std::ldexp(config.cache.swap_space_gb, 30);
      on_gpus && swap > static_cast<double>(usable - fixed)) {
    reject("not enough host memory: --swap-space needs {:.0f} bytes, and {} bytes are available", swap,
           usable - fixed);
  }
  RankPlan plan{.memory_budget = (usable - fixed) / ranks};
  deal_threads(config.device.threads.value_or(resources.cores), ranks, plan.threads);
  plan.cores.resize(ranks);
  if (config.device.pin_threads && !on_gpus) plan.cores = own_cores(plan.threads, resources);
  return plan;
}

WorkerInfo agree_on(std::span<const RunnerProfile> profiles, std::span<const std::string> names) {
  const auto name = [&](size_t rank) { return names.empty() ? fmt::format("rank {}", rank) : names[rank]; };
  const RunnerProfile& first = profiles.front();
  WorkerInfo info{.blocks = first.blocks, .prefill_chunk = first.prefill_chunk};
  info.swap_blocks = first.swap_blocks;
  uint64_t weights = 0;
  for (const RunnerProfile& profile : profiles) {
    if (profile.numerics != first.numerics) {
      reject("the ranks would not compute the same bits: {} has '{}', and {} has '{}'", name(0),
             first.numerics, name(&profile - &first), profile.numerics);
    }
    info.blocks = std::min(info.blocks, profile.blocks);
    info.swap_blocks = std::min(info.swap_blocks, profile.swap_blocks);
    info.prefill_chunk = std::min(info.prefill_chunk, profile.prefill_chunk);
    weights += profile.weights_digest;
  }
  const Digest digest = Sha256().add(fmt::format("{:016x} {}", weights, first.numerics)).finish();
  info.numerics_id = to_hex(std::span(digest).first(8));
  info.weights_digest = weights;
  info.weights_dtype = first.weights_dtype;
  return info;
}

PoolDescription join_pools(std::span<const PoolDescription> parts) {
  PoolDescription pool = parts.front();
  for (const PoolDescription& part : parts.subspan(1)) {
    BATON_CHECK(part.epoch == pool.epoch && part.layout == pool.layout && part.layers == pool.layers);
    pool.ranks.insert(pool.ranks.end(), part.ranks.begin(), part.ranks.end());
  }
  return pool;
}

}  // namespace baton

#include "launch/replica_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "common/errors.h"
#include "launch/flag_values.h"

namespace baton {
namespace {

constexpr int kMaxReplicas = 256;

/// A list with a value for each rank of each replica becomes one replica's part. An empty one stays so.
template <class T>
void keep_part(std::vector<T>& values, std::string_view flag, int replica, int replicas, int ranks) {
  if (values.empty()) return;
  if (std::ssize(values) != int64_t{replicas} * ranks) {
    reject(
        "{} has {} values, but --data-parallel-size is {} and --tensor-parallel-size is {}; expected one for "
        "each rank of each replica",
        flag, values.size(), replicas, ranks);
  }
  const auto first = values.begin() + int64_t{replica} * ranks;
  values = std::vector<T>(first, first + ranks);
}

void divide_peer_options(Config& config, int replica, int replicas) {
  SplitwiseConfig& splitwise = config.splitwise;
  const int ranks = config.parallel.tensor_parallel_size;
  if (splitwise.engine_port > 0 && splitwise.engine_port <= 65535) splitwise.engine_port += replica;
  keep_part(splitwise.rank_ports, "--rdma-comm-ports", replica, replicas, ranks);
  std::vector<std::string> devices;
  read_flag("--rdma-device", splitwise.rdma_device, devices);
  if (devices.size() == 1) return;
  keep_part(devices, "--rdma-device", replica, replicas, ranks);
  splitwise.rdma_device = fmt::format("{}", fmt::join(devices, ","));
}

/// Replicas that are given the same GPU divide --gpu-memory-utilization.
void share_gpus(std::vector<Config>& configs) {
  for (Config& config : configs) {
    int64_t most = 1;
    for (const int id : config.device.device_ids) {
      const auto uses_it = [id](const Config& other) {
        return std::ranges::count(other.device.device_ids, id) > 0;
      };
      most = std::max<int64_t>(most, std::ranges::count_if(configs, uses_it));
    }
    config.cache.memory_utilization /= static_cast<double>(most);
    if (auto& fraction = config.cache.free_memory_fraction) *fraction /= static_cast<double>(most);
  }
}

}  // namespace

std::vector<Config> plan_replicas(const Config& whole, int replicas, int cores) {
  if (replicas < 1 || replicas > kMaxReplicas)
    reject("--data-parallel-size is {}; expected 1 to {}", replicas, kMaxReplicas);
  std::vector<Config> configs(replicas, whole);
  if (replicas == 1) return configs;

  // Before they are divided, so that an error names the value that was given.
  Config unlisted = whole;
  unlisted.device.device_ids.clear();
  unlisted.splitwise.rank_ports.clear();
  unlisted.splitwise.rdma_device.clear();
  unlisted.check();

  const int ranks = whole.parallel.tensor_parallel_size, threads = whole.device.threads.value_or(cores);
  for (int replica = 0; replica < replicas; ++replica) {
    Config& config = configs[replica];
    config.device.threads = std::max(ranks, threads / replicas + (replica < threads % replicas ? 1 : 0));
    std::vector<int>& ids = config.device.device_ids;
    if (ids.empty() && config.device.device == "cuda") {
      ids.resize(static_cast<size_t>(replicas) * ranks);
      std::iota(ids.begin(), ids.end(), 0);
    }
    keep_part(ids, "--device-ids", replica, replicas, ranks);
    config.cache.swap_space_gb /= replicas;
    // Or two unseeded requests that are alike would get the same reply from different replicas.
    if (config.model.seed) *config.model.seed ^= int64_t{replica} << 48;
    divide_peer_options(config, replica, replicas);
  }
  share_gpus(configs);
  return configs;
}

}  // namespace baton

#include "launch/mpi/job_plan.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "common/address.h"
#include "common/errors.h"
#include "common/placement.h"
#include "engine/executor/rank_plan.h"

namespace baton::mpi {
namespace {

using Ranks = std::vector<int>;

bool same_host(const RankCard& a, const RankCard& b) { return a.host == b.host; }
bool same_gpus(const RankCard& a, const RankCard& b) { return same_host(a, b) && a.gpu_view == b.gpu_view; }
bool same_cores(const RankCard& a, const RankCard& b) {
  return same_host(a, b) && std::ranges::equal(a.cores, b.cores, {}, &Core::cpus, &Core::cpus);
}

std::vector<Ranks> group(Cards cards, bool (*alike)(const RankCard&, const RankCard&)) {
  std::vector<Ranks> groups;
  for (int rank = 0; rank < std::ssize(cards); ++rank) {
    const auto found =
        std::ranges::find_if(groups, [&](const Ranks& ranks) { return alike(cards[ranks[0]], cards[rank]); });
    (found == groups.end() ? groups.emplace_back() : *found).push_back(rank);
  }
  return groups;
}

/// Ranks that see the same GPUs, as if they were a server of their own.
std::pair<Config, GpuSurvey> as_one_server(Config config, Cards cards, const Ranks& ranks) {
  config.parallel.tensor_parallel_size = static_cast<int>(ranks.size());
  const std::vector<int> ids = std::exchange(config.device.device_ids, {});
  for (const int rank : ranks) {
    if (!ids.empty()) config.device.device_ids.push_back(ids[rank]);
  }
  const RankCard& card = cards[ranks[0]];
  GpuSurvey gpus = card.gpus;
  if (ids.empty() && !gpus.visible.empty() && gpus.visible.size() < ranks.size()) {
    gpus = {.why_none = fmt::format("{} ranks need a GPU each, and the NVIDIA driver shows {}", ranks.size(),
                                    gpus.visible.size())};
  }
  gpus.why_none = fmt::format("on {}, {}", card.host_name, gpus.why_none);
  return {config, gpus};
}

void deal_threads(int threads, const Ranks& ranks, JobPlan& plan) {
  const auto count = static_cast<int>(ranks.size());
  for (int i = 0; i < count; ++i)
    plan.ranks[ranks[i]].threads = std::max(1, even_share(threads, count, i).size());
}

int threads_of(const Ranks& ranks, const JobPlan& plan) {
  return std::transform_reduce(ranks.begin(), ranks.end(), 0, std::plus(),
                               [&](int rank) { return plan.ranks[rank].threads; });
}

void share_memory(Config config, Cards cards, const Ranks& ranks, int64_t shared_memory, JobPlan& plan) {
  std::set<int> replicas;
  int64_t available = cards[ranks[0]].available_memory;
  for (const int rank : ranks) {
    replicas.insert(rank / config.parallel.tensor_parallel_size);
    available = std::min(available, cards[rank].available_memory);
  }
  config.parallel.tensor_parallel_size = static_cast<int>(ranks.size());
  config.cache.swap_space_gb *= static_cast<double>(ranks.size()) / static_cast<double>(cards.size());
  try {
    const Resources host{.available_memory = available,
                         .shared_memory = shared_memory * std::ssize(replicas)};
    const int64_t budget = plan_ranks(config, host).memory_budget;
    for (const int rank : ranks) plan.ranks[rank].memory_budget = budget;
  } catch (const InputError& error) {
    reject("on {}, {}", cards[ranks[0]].host_name, error.what());
  }
}

void judge_binding(const Config& whole, Cards cards, const Ranks& ranks, JobPlan& plan) {
  const RankCard& first = cards[ranks[0]];
  std::set<int> bound;
  for (const int rank : ranks) {
    for (const Core& core : cards[rank].cores) bound.insert(core.cpus.front());
  }
  const int threads = threads_of(ranks, plan), cores = std::min<int>(std::ssize(bound), first.host_cores);
  if (threads > cores) {
    plan.warnings.push_back(fmt::format("on {}, {} compute threads will take turns on {} usable core(s)",
                                        first.host_name, threads, cores));
  }
  if (cores < std::min(first.host_cores, whole.device.threads.value_or(first.host_cores))) {
    plan.warnings.push_back(fmt::format(
        "on {}, the ranks are bound to {} of {} cores; to use them all, give mpirun --bind-to none, or "
        "srun a larger --cpus-per-task",
        first.host_name, cores, first.host_cores));
  }
}

}  // namespace

std::string rank_name(Cards cards, int rank) {
  return fmt::format("rank {} on {}", rank, cards[rank].host_name);
}

bool spans_hosts(Cards cards) {
  return std::ranges::any_of(cards, [&](const RankCard& card) { return !same_host(card, cards[0]); });
}

void check_job(const Config& whole, Cards cards) {
  if (whole.splitwise.enabled() && spans_hosts(cards) && is_loopback(whole.splitwise.host)) {
    reject(
        "--splitwise-role {} with ranks on several hosts moves KV between those hosts, so it needs a --host "
        "that is not a loopback address, and a --cluster-key",
        whole.splitwise.role);
  }
  for (const Ranks& ranks : group(cards, same_gpus)) {
    const auto [config, gpus] = as_one_server(whole, cards, ranks);
    check_requested_gpus(config, gpus);
  }
}

void check_same_files(Cards cards, std::span<const HostFiles> files) {
  for (const Ranks& ranks : group(cards, same_host)) {
    const HostFiles &ours = files[0], &theirs = files[ranks[0]];
    const auto [our_file, their_file] = std::ranges::mismatch(ours.digests, theirs.digests);
    if (our_file == ours.digests.end() && their_file == theirs.digests.end()) continue;
    reject("the ranks do not hold the same model: {} differs between {} ({}) and {} ({})",
           our_file != ours.digests.end() ? our_file->first : their_file->first, rank_name(cards, 0),
           ours.folder, rank_name(cards, ranks[0]), theirs.folder);
  }
}

std::string choose_job_device(const Config& whole, Cards cards, const ModelSpec& spec) {
  for (const Ranks& ranks : group(cards, same_gpus)) {
    const auto [config, gpus] = as_one_server(whole, cards, ranks);
    if (choose_device(config, gpus, spec) == "cpu") return "cpu";
  }
  return "cuda";
}

JobPlan plan_job(const Config& whole, Cards cards, int64_t shared_memory) {
  const bool on_cpus = whole.device.device != "cuda";
  const std::vector<Ranks> bindings = group(cards, same_cores);
  JobPlan plan{.ranks = std::vector<RankShare>(cards.size())};
  for (const Ranks& ranks : bindings)
    deal_threads(static_cast<int>(cards[ranks[0]].cores.size()), ranks, plan);
  for (const Ranks& ranks : group(cards, same_host)) {
    const int host_cores = cards[ranks[0]].host_cores;  // within a container's quota
    if (whole.device.threads || threads_of(ranks, plan) > host_cores)
      deal_threads(whole.device.threads.value_or(host_cores), ranks, plan);
    share_memory(whole, cards, ranks, shared_memory, plan);
    if (on_cpus) judge_binding(whole, cards, ranks, plan);
  }
  for (const Ranks& ranks : bindings) {
    if (!on_cpus || !whole.device.pin_threads) break;
    std::vector<int> threads;
    for (const int rank : ranks) threads.push_back(plan.ranks[rank].threads);
    const std::vector<std::vector<int>> placed = place_ranks(cards[ranks[0]].cores, threads);
    for (size_t i = 0; i < ranks.size(); ++i) plan.ranks[ranks[i]].cores = placed[i];
  }
  for (const Ranks& ranks : group(cards, same_gpus)) {
    const std::vector<int>& ids = whole.device.device_ids;
    for (int i = 0; i < std::ssize(ranks); ++i) plan.ranks[ranks[i]].gpu = ids.empty() ? i : ids[ranks[i]];
  }
  return plan;
}

Config config_for_rank(Config replica, Cards cards, const JobPlan& plan, int rank) {
  if (replica.device.device != "cuda") return replica;
  const int ranks = replica.parallel.tensor_parallel_size;
  std::set<int> sharers;  // the replicas that use this rank's GPU
  replica.device.device_ids.clear();
  for (int other = 0; other < std::ssize(cards); ++other) {
    const int gpu = same_gpus(cards[other], cards[rank]) ? plan.ranks[other].gpu : -1;
    if (gpu == plan.ranks[rank].gpu) sharers.insert(other / ranks);
    if (other / ranks == rank / ranks) replica.device.device_ids.push_back(gpu);
  }
  replica.cache.memory_utilization /= static_cast<double>(sharers.size());
  if (auto& fraction = replica.cache.free_memory_fraction) *fraction /= static_cast<double>(sharers.size());
  return replica;
}

}  // namespace baton::mpi

// What the engine decides about the ranks of a job, as functions of what they have told it. Ranks are counted
// through the whole job: a replica has the next --tensor-parallel-size of them. `whole` is the config of all
// replicas together.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "launch/mpi/roll_call.h"

namespace baton::mpi {

using Cards = std::span<const RankCard>;

/// "rank 3 on host-b".
std::string rank_name(Cards cards, int rank);

bool spans_hosts(Cards cards);

/// Throws InputError for flags that cannot work on these hosts, whatever the model.
void check_job(const Config& whole, Cards cards);

/// `files` is by rank, and counts only for the first of each host. Throws InputError naming two hosts and a
/// file in which they differ.
void check_same_files(Cards cards, std::span<const HostFiles> files);

/// As choose_device: "cuda" only if every rank can have a GPU.
std::string choose_job_device(const Config& whole, Cards cards, const ModelSpec& spec);

struct RankShare {
  int threads = 1;
  std::vector<int> cores;  // from place_ranks
  int64_t memory_budget = 0;
  int gpu = 0;  // among those that it sees
};

struct JobPlan {
  std::vector<RankShare> ranks;
  std::vector<std::string> warnings;
};

/// Divides each host among its ranks, within what the launcher has bound them to. `whole` has its device
/// chosen, and `shared_memory` is what one replica takes of a host. Throws InputError, naming the host, as
/// plan_ranks.
JobPlan plan_job(const Config& whole, Cards cards, int64_t shared_memory);

/// A replica's config as one of its ranks must see it. In `device_ids`, ranks that see other GPUs have -1.
Config config_for_rank(Config replica, Cards cards, const JobPlan& plan, int rank);

}  // namespace baton::mpi

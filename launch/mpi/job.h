// The engine's side of a job that mpirun or srun has started. roll_call.h spells out the dialogue.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "engine/executor.h"
#include "engine/executor/launched_ranks.h"
#include "engine/served_model.h"
#include "launch/mpi/job_plan.h"

namespace baton::mpi {

/// Make the calls in this order. They throw InputError where the ranks do not fit the flags or each other,
/// and std::runtime_error when one is lost or `stop` is requested. It must outlive its executors.
class Job {
 public:
  Job(ControlSocket rank_zero, int replicas, std::stop_token stop)
      : rank_zero_(std::move(rank_zero)), replicas_(replicas), stop_(std::move(stop)) {}

  /// Meets the ranks, and has the first of each host fetch the model. Returns its folder on this host.
  std::filesystem::path find_model(const Config& whole);

  /// Chooses the device, gives each rank its share of its host, and connects them. `whole` has its host
  /// resolved and its longest sequence set. Returns the config of each replica.
  std::vector<Config> connect(Config whole, const ServedModel& model);

  /// As start_process_executor. Replicas may start side by side.
  std::unique_ptr<Executor> start_replica(int replica, const ServedModel& model, const std::stop_token& stop);

 private:
  /// Every rank's answer to `question`, or to none if it is empty. `doing` completes "the ranks did not".
  std::vector<Answer> ask(std::string_view question, std::optional<Clock::duration> limit,
                          std::string_view doing);
  void meet(const Config& whole);
  void reach_ranks(const Config& whole, size_t tensor_bytes);
  void check_numerics(int first_rank, const std::string& id);

  ControlSocket rank_zero_;
  const int replicas_;
  const std::stop_token stop_;
  int size_ = 0;
  std::vector<RankCard> cards_;
  std::vector<HostFiles> files_;
  JobPlan plan_;
  std::vector<Config> configs_;
  std::optional<RankPort> port_;
  std::vector<std::shared_ptr<RankProcess>> processes_;
  std::mutex mutex_;
  std::optional<std::pair<int, std::string>> numerics_;  // the first rank and the id of a replica that is up
};

}  // namespace baton::mpi

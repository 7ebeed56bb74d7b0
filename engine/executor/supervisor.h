// Starts the worker processes, hears what they report, and notices when one is gone.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "engine/executor/rank_process.h"
#include "worker/process/control.h"

namespace baton {

/// One thread of its own is the parent of every worker, so they live as long as the supervisor whichever
/// thread made it. That thread sleeps until a control socket stirs, and takes no signals. Any thread may
/// call.
class Supervisor {
 public:
  using Start = std::function<std::shared_ptr<RankProcess>(int rank)>;

  /// Returns when `start` has given a process for each of `names`, or with `fault` set. `on_fault` is called
  /// once, after that is set.
  Supervisor(std::vector<std::string> names, const Start& start, std::function<void()> on_fault);
  /// Kills the workers and waits until they are gone.
  ~Supervisor();

  /// As messages call the ranks: "rank 1", "rank 5 on host-b".
  const std::vector<std::string>& names() const { return names_; }

  /// A rank that is gone is not told: that is a fault of its own.
  void send(int rank, std::string_view order, std::span<const int> descriptors = {});

  /// Waits until every rank has a report that was not yet taken, and takes one of each. Nothing at the
  /// deadline, on a fault, or on `stop`.
  std::optional<std::vector<WorkerReport>> take_reports(Deadline deadline, const std::stop_token& stop);

  /// TransferReports go to `listener`, on the supervisor's thread. When this returns, an earlier listener is
  /// no longer in use.
  void on_transfer_report(std::function<void(TransferReport)> listener);
  /// Likewise for WeightReports.
  void on_weight_report(std::function<void(int rank, WeightReport)> listener);

  struct RankState {
    bool reported = false;  // it has a report that was not yet taken
    bool stopped = false;   // see RankProcess
  };
  std::vector<RankState> states() const;

  /// The first thing that went wrong. Later ones usually follow from it.
  std::optional<WorkerError> fault() const;
  void set_fault(WorkerError fault);

 private:
  struct Rank {
    std::shared_ptr<RankProcess> process;
    std::deque<WorkerReport> reports;
  };

  void run(const Start& start);
  void watch();
  /// Reads one message. Returns false once the rank is gone.
  bool hear(int rank);

  const std::vector<std::string> names_;
  std::function<void()> on_fault_;
  std::mutex listener_mutex_;
  std::function<void(TransferReport)> listener_;
  std::function<void(int, WeightReport)> weight_listener_;
  FileDescriptor quit_;  // an eventfd
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  bool started_ = false;
  std::vector<Rank> ranks_;
  std::optional<WorkerError> fault_;
  std::thread thread_;
};

}  // namespace baton

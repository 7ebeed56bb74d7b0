// Ranks that a launcher has started. The engine cannot kill them: each ends when its line does.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "engine/executor/rank_process.h"
#include "worker/process/distant_line.h"

namespace baton {

/// Calls one on this host, at its LocalListener.
std::shared_ptr<RankProcess> call_local_rank(const std::string& listener, pid_t pid, const std::string& name);

/// Where those on other hosts call. It must outlive them.
class RankPort {
 public:
  /// Listens at `host` if that is an address which other hosts can reach, and otherwise at all addresses.
  RankPort(const std::string& host, const ParallelConfig& parallel);

  const EngineAddress& address() const { return address_; }
  /// Null if that rank of the job has not called by the deadline.
  std::shared_ptr<DistantRank> await(int job_rank, pid_t pid, Deadline deadline);

 private:
  class Caller;

  void hear(PeerEvent event);

  const std::chrono::duration<double> stall_limit_;
  EngineAddress address_;
  std::map<PeerId, std::shared_ptr<Caller>> callers_;  // only the channel's thread uses it
  std::mutex mutex_;
  std::condition_variable named_;
  std::map<int, std::shared_ptr<Caller>> by_rank_;
  std::unique_ptr<PeerChannel> channel_;  // last, so that its thread ends first
};

}  // namespace baton

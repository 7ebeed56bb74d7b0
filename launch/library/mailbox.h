// What passes between an Executor's callers and its thread. Any thread may call any method.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "baton/executor.h"
#include "common/futex.h"
#include "launch/library/active_requests.h"

namespace baton {

class Mailbox {
 public:
  using Responses = std::vector<executor::Response>;
  struct Orders {
    std::vector<NewRequest> requests;
    std::unordered_set<uint64_t> cancelled;
    bool last = false;
  };

  /// Of requests whose final response is yet to be taken.
  static constexpr size_t kMaxOpen = 16384;

  /// Of the streams' responses that are yet to be taken.
  static constexpr size_t kMaxStreamBytes = size_t{2} << 30;

  explicit Mailbox(const executor::ExecutorConfig& config, size_t max_stream_bytes = kMaxStreamBytes);

  // The callers' side, which does as Executor's methods say.
  std::vector<uint64_t> enqueue(std::vector<executor::Request> requests);
  bool accepts() const;
  void cancel(uint64_t id);
  Responses await_any(Deadline deadline, const WaitHook& hook);
  std::vector<Responses> await_each(const std::vector<uint64_t>& ids, Deadline deadline,
                                    const WaitHook& hook);
  Responses await_one(uint64_t id, Deadline deadline, const WaitHook& hook);
  int count_ready(std::optional<uint64_t> id) const;
  std::vector<executor::IterationStats> take_iteration_stats();
  std::vector<executor::RequestStatsPerIteration> take_request_stats();
  /// Later requests are refused with the first reason given.
  void refuse(const std::string& reason);
  /// The same, and the next orders are the last.
  void close(const std::string& reason);

  // The thread's side.
  Orders take_orders();
  /// Returns the streams that must end: the limit is reached, and they had responses waiting already.
  std::vector<uint64_t> put(ActiveRequests::Iteration iteration);
  /// No more responses will come.
  void finish();

 private:
  Responses take(uint64_t id);

  const size_t max_stream_bytes_, kept_iterations_, kept_request_iterations_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t next_id_ = 1;
  Orders orders_;
  std::unordered_set<uint64_t> open_;
  std::map<uint64_t, Responses> ready_;  // none is empty
  size_t stream_bytes_ = 0;
  std::deque<executor::IterationStats> iteration_stats_;
  std::deque<executor::RequestStatsPerIteration> request_stats_;
  std::optional<std::string> refusal_;
  bool finished_ = false;
};

}  // namespace baton

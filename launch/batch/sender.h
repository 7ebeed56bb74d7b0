// Keeps a server busy with requests, and gives their results in the order in which they were added.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/futex.h"
#include "launch/batch/input.h"
#include "launch/batch/options.h"
#include "launch/client/transfer.h"

namespace baton::batch {

struct Result {
  int64_t line = 0;     // of the input
  std::string text;     // for the output
  std::string failure;  // empty if it has succeeded
  std::string fingerprint;
  int64_t prompt_tokens = 0, output_tokens = 0;
};

/// A server that is full or away has not failed a request, which is sent again. Meanwhile fewer are open.
class Sender {
 public:
  Sender(const Options& options, client::Endpoint endpoint);

  /// False while enough requests are open, or too many results wait for a slow one before them.
  bool has_room() const;
  void add(Request request);
  /// Waits for at most so long. Throws std::runtime_error when the server has been away for too long.
  void work(double seconds);
  /// The next one, if it has come.
  std::optional<Result> take();
  bool empty() const { return jobs_.empty(); }

 private:
  struct Job {
    Request request;
    std::string body, request_id;
    std::unique_ptr<client::Transfer> transfer;
    std::optional<Result> result;
  };

  void send_waiting();
  void conclude(Job& job);
  void put_back(Job& job);
  void settle(Job& job, const Json& result);

  const Options& options_;
  client::Endpoint endpoint_;
  client::Connections connections_;
  std::deque<Job> jobs_;
  std::map<int64_t, Job*> unsent_;  // by line
  std::vector<Job*> open_;
  size_t bytes_ = 0;  // of the bodies and results in `jobs_`
  size_t most_open_, allowed_;
  std::optional<Clock::time_point> troubled_since_;
  Deadline next_try_;  // while none is allowed
};

}  // namespace baton::batch

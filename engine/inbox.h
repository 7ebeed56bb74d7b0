// The bounded queue through which any thread reaches the engine's.
#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "engine/open_requests.h"

namespace baton {

class Inbox {
 public:
  struct Mail {
    std::vector<Submission> submissions;
    std::vector<RequestHandle> aborts;                  // of these or of earlier submissions
    std::vector<std::function<void()>> tasks;           // to be run after both
    std::map<RequestHandle, std::vector<float>> edits;  // see Engine::resume
    bool closed = false;                                // nothing more will be submitted
  };

  /// `capacity` bounds the choices, or beams, of all requests that are submitted and not yet retired.
  explicit Inbox(int capacity) : room_(capacity) {}

  /// Gives the submission its handle. Returns nothing if there is no room, or after close.
  std::optional<RequestHandle> submit(Submission submission);
  /// Passes on the first abort of a request that is not yet retired.
  void abort(RequestHandle handle);
  /// Passes on the last answer for a request that is not yet retired.
  void resume(RequestHandle handle, std::vector<float> logits);
  /// What this thread submits during `submits` is taken as one mail, also if that throws. Calls may nest.
  void gather(const std::function<void()>& submits);
  /// Callers wait for their tasks, which bounds them. After close it drops the task.
  void post(std::function<void()> task);
  void close();
  /// Ends the take in progress, or else the next, whether or not there is mail.
  void wake();

  /// Takes all that has come. If nothing has, it first sleeps until something does, for at most `patience`.
  Mail take(std::chrono::milliseconds patience);
  /// Frees the room of a request that has ended.
  void retire(RequestHandle handle);

 private:
  struct Ticket {
    int choices = 0;
    bool aborted = false;
  };

  void end_gathering();

  std::mutex mutex_;
  std::condition_variable arrived_;
  Mail mail_;
  std::unordered_map<RequestHandle, Ticket> tickets_;
  std::unordered_map<std::thread::id, std::vector<Submission>> gathered_;
  bool woken_ = false;
  int room_;
  uint64_t last_handle_ = 0;
};

}  // namespace baton

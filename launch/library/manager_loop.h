// The iterations of a GptManager that has the engine: the only one, or that of rank 0.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launch/library/active_requests.h"
#include "launch/library/lockstep.h"
#include "launch/library/named_tensors.h"

namespace baton {

class ManagerLoop {
 public:
  /// `count_active` hears of each change, before the callback that follows it.
  ManagerLoop(ActiveRequests& requests, Lockstep& callbacks, std::optional<uint64_t> terminate_id,
              std::function<void(int)> count_active);

  /// The request with the terminating id has come.
  bool terminated() const { return terminated_; }

  /// The two halves of an iteration.
  void take_requests();
  void run_step();

  void fail_all(const std::string& error) { send(requests_.fail_all(error)); }

 private:
  void send(const std::vector<executor::Response>& responses);
  void stop_listed();

  ActiveRequests& requests_;
  Lockstep& callbacks_;
  const std::optional<uint64_t> terminate_id_;
  const std::function<void(int)> count_active_;
  std::map<uint64_t, OutputLayout> layouts_;  // of each request whose final response is yet to be sent
  bool terminated_ = false;
};

}  // namespace baton

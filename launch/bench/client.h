// Drives any server of OpenAI's completions API from one thread, which sleeps until bytes arrive.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "launch/bench/workload.h"
#include "launch/client/endpoint.h"

namespace baton::bench {

/// In seconds after the start of the run.
struct CallTimes {
  double due = 0, ended = 0;
  std::vector<double> events;  // of a streamed call: when each piece of output came
};

/// Everything throws std::runtime_error, naming the server, when that cannot be reached, refuses a call or
/// takes too long.
class Client {
 public:
  /// Asks for the name of the server's model.
  explicit Client(client::Endpoint endpoint);

  const std::string& label() const { return endpoint_.label; }

  /// Sends each call when it is due; they come in that order. Also throws if the server counts other tokens
  /// than a call asks for.
  std::vector<CallTimes> run(std::span<const Call> calls) const;

 private:
  client::Endpoint endpoint_;
  std::string model_;
};

}  // namespace baton::bench

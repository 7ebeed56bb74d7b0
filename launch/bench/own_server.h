// The server that `baton bench MODEL` starts: a child process, whose log says what it holds and does.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/files.h"
#include "launch/client/server.h"
#include "worker/footprint.h"

namespace baton::bench {

class OwnServer {
 public:
  /// Forks, so there must be no other thread yet. The child runs `serve`, which must log at the debug level,
  /// and ends when this process does.
  explicit OwnServer(const std::function<int()>& serve);
  OwnServer(const OwnServer&) = delete;
  OwnServer& operator=(const OwnServer&) = delete;
  /// Ends the child, waits until it is gone, and shows what it had left to say.
  ~OwnServer();

  /// Returns the URL. The server has its own deadlines for starting. Throws std::runtime_error if it ends.
  std::string wait_until_ready();
  /// Of all ranks together, once it is ready.
  const Footprint& footprint() const { return footprint_.value(); }
  /// What it and its workers have in memory, with shared pages counted once.
  int64_t memory_bytes() const;
  /// As its log says.
  double start_seconds() const { return start_seconds_; }
  /// The records of StepProfile since the last call.
  std::vector<Json> take_steps();

 private:
  /// Passes on to standard error all but the debug and info lines.
  void read_log();
  void take_line(std::string_view line);

  FileDescriptor log_;  // a file in memory, so that no line has to wake us, or wait for us
  off_t read_ = 0;
  std::string unfinished_line_;
  client::ChildServer child_;
  std::string url_;
  double start_seconds_ = 0;
  std::optional<Footprint> footprint_;
  std::vector<Json> steps_;
};

}  // namespace baton::bench

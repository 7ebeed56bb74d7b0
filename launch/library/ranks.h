// The processes of a job under mpirun that have each made the same object of the library. Rank 0 leads: it
// has the engine, with workers of its own on the cores of all, and tells the others what happens.
//
// MPI serves only to meet, on the constructor's thread. The rest goes over local sockets, so the program may
// use MPI as it likes, at any level of thread support, and a rank that dies is noticed.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "baton/start_options.h"
#include "comm/control_socket.h"

namespace baton {

class Ranks {
 public:
  /// A process by itself, which leads.
  Ranks() = default;
  /// The same where no launcher has started several. Otherwise all call it together. Throws InputError if
  /// they are on several hosts.
  static Ranks meet(const StartOptions& options);

  bool leads() const { return rank_ == 0; }
  int size() const { return size_; }
  /// The leader's: those of all ranks. Empty for a process by itself.
  const std::vector<int>& cpus() const { return cpus_; }

  /// Only the leader calls `start`. All return when it has, or throw as it did.
  void start_together(const std::function<void()>& start, const WaitHook& hook);

  /// The leader's, for a message of any size. A rank that is gone, or has not listened for minutes, is left
  /// out.
  void tell(std::string_view message);
  /// Why the first of those was.
  const std::optional<std::string>& loss() const { return loss_; }
  /// The others' next message. Throws std::runtime_error when the leader is gone.
  std::string hear(const WaitHook& hook) const;

  /// The other ranks then find this one gone.
  void leave() { lines_.clear(); }

 private:
  struct Line {
    int rank = 0;  // at the other end
    ControlSocket socket;
  };

  int rank_ = 0, size_ = 1;
  std::vector<int> cpus_;
  std::vector<Line> lines_;
  std::optional<std::string> loss_;
};

}  // namespace baton

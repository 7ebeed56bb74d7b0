// The line to an engine on the worker's host: a control socket, and the shared memory that comes over it.
#pragma once

#include "comm/control_socket.h"
#include "comm/engine_worker_queue.h"
#include "comm/ipc_signal.h"
#include "worker/process/engine_line.h"

namespace baton {

class LocalLine final : public EngineLine {
 public:
  /// `rank` counts within the worker's replica.
  LocalLine(ControlSocket control, int rank) : control_(std::move(control)), rank_(rank) {}

  WorkerSetup await_setup() override;
  CacheOrder await_cache_order() override;
  void report(const WorkerReport& report) override;
  std::optional<std::string> receive(std::chrono::microseconds spin, Deadline deadline) override;
  void answer(std::string_view output) override;
  Futex& progress() override { return shared_->progress[rank_]; }
  bool tend() override;

  /// After await_setup: the region for the collectives of an engine's children.
  std::span<std::byte> exchange() const { return shared_->exchange.bytes(); }

 private:
  struct Shared {
    EngineWorkerQueue queue;
    IPCSignal progress;
    SharedMemory exchange;
  };

  ControlSocket::Message await_order() const;

  ControlSocket control_;
  int rank_;
  std::unique_ptr<Shared> shared_;
};

}  // namespace baton

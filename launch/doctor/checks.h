// The doctor's checks. Each runs in a process of its own, so it may throw, crash or hang.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "launch/command_line.h"

namespace baton::doctor {

enum class Status {
  kOk,
  kAbsent,   // and these flags do not need it
  kWarning,  // the server would run, but worse than it could
  kProblem,  // the server would not run
};

struct Finding {
  std::string topic;
  Status status = Status::kOk;
  std::string text;
  std::string advice;  // never empty for a warning or a problem
  Json facts = Json::Object{};
};
using Findings = std::vector<Finding>;

/// The same finding, made a warning or a problem.
inline Finding with_fault(Finding finding, Status status, std::string_view fault, std::string advice) {
  finding.status = status;
  finding.text += fmt::format("; {}", fault);
  finding.advice = std::move(advice);
  return finding;
}

inline std::string in_units(int64_t bytes) {
  return bytes >= 1 << 30 ? fmt::format("{:.1f} GiB", bytes / 0x1p30)
                          : fmt::format("{:.1f} MiB", bytes / 0x1p20);
}

/// Over all replicas.
inline int all_ranks(const ServeCommand& server) {
  return server.replicas * server.config.parallel.tensor_parallel_size;
}

Findings check_cpu(const ServeCommand& server);
/// Cores, memory, huge pages and the limits of ulimit.
Findings check_limits(const ServeCommand& server);

/// The finding "gpus", whose fact `count` says how many are visible; and NCCL.
Findings check_driver(const ServeCommand& server);
/// Runs its kernels. If it opens, the facts have its DeviceMemory: `total_bytes`, `free_bytes` and
/// `own_bytes`.
Findings check_gpu(const ServeCommand& server, int ordinal);
Findings check_rdma(const ServeCommand& server);
Findings check_mpi();

/// `gpus` has the facts of check_gpu, by ordinal.
Findings check_model(const ServeCommand& server, const std::vector<Json>& gpus);

}  // namespace baton::doctor

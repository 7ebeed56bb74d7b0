// How an engine and the ranks of its job find out about each other. The engine is no MPI process: it asks
// rank 0, which passes each question on, and gives back every rank's Answer in the order of the ranks.
//
//   question    the value in the answer
//   (none)      a digest of the program
//   the config  RankCard
//   Fetch       HostFiles, from the first rank of each host
//   Wiring      nothing, once the rank has called the engine or awaits its call
//   kGo         no answer: worker/process/control.h takes over
//
// When an answer is an error, or the answers do not fit together, the engine says why and ends.
#pragma once

#include <string>
#include <vector>

#include "common/host.h"
#include "engine/executor/device_choice.h"
#include "worker/process/distant_line.h"

namespace baton {

BATON_WIRE_FIELDS(Core, node, cpus)
BATON_WIRE_FIELDS(GpuInfo, name, capability, multiprocessors, shared_bytes, memory)
BATON_WIRE_FIELDS(GpuSurvey, visible, why_none)

namespace mpi {

/// Different builds must be able to read this one, so it may never change.
struct Answer {
  std::string host, value, error;
};

struct RankCard {
  int host = 0;  // the lowest rank there
  std::string host_name;
  int pid = 0;
  std::string listener;     // its LocalListener
  std::vector<Core> cores;  // those that the launcher lets it use
  int host_cores = 1;       // how many it could use if it were not bound
  int64_t available_memory = 0;
  GpuSurvey gpus;
  std::string gpu_view;  // equal for ranks of a host that see the same GPUs
};

struct Fetch {
  bool digest = false;
};

struct HostFiles {
  std::string folder;
  std::vector<std::pair<std::string, std::string>> digests;  // by the file's name
};

struct Wiring {
  EngineAddress engine;       // it has no hosts when all ranks are on the engine's
  uint64_t tensor_bytes = 0;  // of the largest exchange between hosts
};

constexpr std::string_view kGo = "go";

BATON_WIRE_FIELDS(Answer, host, value, error)
BATON_WIRE_FIELDS(RankCard, host, host_name, pid, listener, cores, host_cores, available_memory, gpus,
                  gpu_view)
BATON_WIRE_FIELDS(Fetch, digest)
BATON_WIRE_FIELDS(HostFiles, folder, digests)
BATON_WIRE_FIELDS(Wiring, engine, tensor_bytes)

}  // namespace mpi
}  // namespace baton

// The line to an engine on another host: one connection of a PeerChannel, which the worker makes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "comm/peer_channel.h"
#include "common/config.h"
#include "worker/process/engine_line.h"

namespace baton {

/// The first byte of each message on the connection, and what follows it.
enum class LineFrame : char {
  kHello = 'H',     // from the worker, first: its rank in the job
  kOrder = 'O',     // from the engine: WorkerSetup, then CacheOrder
  kReport = 'R',    // from the worker: WorkerReport
  kStep = 'S',      // from the engine: what it writes to its own host's queue
  kAnswer = 'A',    // from rank 0: what it would write there
  kProgress = 'P',  // from the worker, several times within --stall-timeout: its count
};

inline std::string line_frame(LineFrame kind, std::string_view body) {
  return std::string(1, static_cast<char>(kind)).append(body);
}

/// Where an engine listens for its distant ranks.
struct EngineAddress {
  std::vector<std::string> hosts;  // numeric and of one family; the first to answer is used
  int port = 0;
  std::string key;  // made for this job
};
BATON_WIRE_FIELDS(EngineAddress, hosts, port, key)

/// For either end, which listens at `host`.
PeerChannelOptions line_options(const std::string& host, const std::string& key,
                                const ParallelConfig& parallel);

/// Returns when the engine has proved the key. Throws InputError, with the fate of each address.
std::unique_ptr<EngineLine> call_engine(const EngineAddress& engine, int job_rank,
                                        const ParallelConfig& parallel);

}  // namespace baton

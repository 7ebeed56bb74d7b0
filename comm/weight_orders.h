// What an engine asks of its workers' weights under --dynamic-load-weight. An order travels in the queue of
// steps, so every rank meets it at the same step boundary, and each rank settles it with one report.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "comm/wire.h"
#include "common/config.h"

namespace baton {

/// Bytes in another process's GPU memory, and their place in a file.
struct GpuPiece {
  std::string name;    // of the tensor, for messages
  std::string handle;  // a cudaIpcMemHandle_t
  int64_t offset = 0;  // in that allocation
  int64_t bytes = 0;
  int64_t position = 0;
};

/// Any order but kProceed first ends a load that is unfinished.
struct WeightOrder {
  enum class Kind : uint8_t {
    kStage,   // loads `checkpoint` beside the weights that serve, while steps go on
    kSwitch,  // makes it serve: the staged copy if there is one, or else one loaded in the old weights' place
    kProceed,  // every rank has asked for its turn on the device, and takes it now
    kDiscard,  // drops the staged copy
    kDropWeights,
    kDropCache,
    kRestoreCache,
    kFetch,  // rank 0 copies `pieces` into the file checkpoint.weights
  };

  Kind kind = Kind::kDiscard;
  CheckpointCopy checkpoint;
  bool check_only = false;  // kStage: finds no room, once the names, shapes and types have passed
  int64_t host_room = 0;    // kStage: what a rank may take of the host's memory
  std::vector<GpuPiece> pieces;
};

struct WeightReport {
  enum class State : uint8_t {
    kWorking,  // only a sign of life; another report follows
    kWantsTurn,
    kDone,
    kNoRoom,
    kRefused,
    kFailed,  // the rank cannot go on
  };

  State state = State::kDone;
  std::string reason;           // for the last three
  uint64_t weights_digest = 0;  // after kStage and kSwitch, these two are as in RunnerProfile
  std::string numerics;
};

BATON_WIRE_FIELDS(CheckpointCopy, config, weights, origin)
BATON_WIRE_FIELDS(GpuPiece, name, handle, offset, bytes, position)
BATON_WIRE_FIELDS(WeightOrder, kind, checkpoint, check_only, host_room, pieces)
BATON_WIRE_FIELDS(WeightReport, state, reason, weights_digest, numerics)

/// In the queue, this byte tells an order from the messages of step_codec.h.
inline constexpr char kWeightOrderKind = 'W';

}  // namespace baton

// The engine's own copy of one version of the weights: its config.json, and its tensors as one safetensors
// file. Workers load only from such a copy, so it can be had again whatever becomes of the original. The
// files have no names, and end with the process.
#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "comm/weight_orders.h"
#include "common/files.h"
#include "engine/weights/weight_source.h"

namespace baton {

/// Whether a copy of `bytes` goes into memory, and not to disk. It must leave as much for the workers' own.
bool keep_in_memory(int64_t bytes, int64_t available_memory);

/// All that makes one throws InputError, naming the file or the tensor, for a fault or a lack of room.
class KeptCheckpoint {
 public:
  /// What a server starts with. It has no tensors if the weights are random or absent.
  static KeptCheckpoint at_start(const LoadConfig& config, const std::filesystem::path& folder,
                                 const std::stop_token& stop = {});

  /// These three take the config of `present`, if they have none of their own.
  static KeptCheckpoint of(const FolderSource& source, const KeptCheckpoint& present,
                           const std::stop_token& stop);
  static KeptCheckpoint of(const SharedMemorySource& source, const KeptCheckpoint& present,
                           const std::stop_token& stop);
  /// Its tensors are zeros, until a worker has fetched `pieces`.
  static KeptCheckpoint of(const GpuSource& source, const KeptCheckpoint& present,
                           std::vector<GpuPiece>& pieces);

  /// For other processes of this user and host, while it lives.
  CheckpointCopy paths() const;
  /// The one that it came from.
  const std::optional<std::filesystem::path>& folder() const { return folder_; }

  /// Gives its memory back. The paths stay the same.
  void move_to_disk(const std::stop_token& stop);

 private:
  KeptCheckpoint(const std::string& config, std::string origin);
  void copy_folder(const std::filesystem::path& folder, const std::stop_token& stop);

  FileDescriptor config_, weights_;
  std::string origin_;
  std::optional<std::filesystem::path> folder_;
};

}  // namespace baton

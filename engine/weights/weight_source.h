// Where new weights come from.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

namespace baton {

/// A checkpoint. If it has a config.json, that must describe the model that is served.
struct FolderSource {
  std::filesystem::path path;
};

/// The bytes of one safetensors file, in memory that has a path: /dev/shm/NAME, or /proc/PID/fd/N for a
/// memfd. A memfd that is sealed against writing and shrinking is kept as it is, with no copy.
struct SharedMemorySource {
  std::filesystem::path path;
};

/// A dense, row-major tensor in the GPU memory of another process of this host.
struct GpuTensor {
  std::string name;
  std::string dtype;  // as safetensors spells it
  std::vector<int64_t> shape;
  std::string handle;  // the cudaIpcMemHandle_t of the allocation that holds it
  int64_t offset = 0;  // in that
  int64_t bytes = 0;
};

struct GpuSource {
  std::vector<GpuTensor> tensors;
};

/// With none, the folder that the present version came from, or else the server's own, is read again.
using WeightSource = std::variant<std::monostate, FolderSource, SharedMemorySource, GpuSource>;

}  // namespace baton

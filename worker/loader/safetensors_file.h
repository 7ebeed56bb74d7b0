// One safetensors file: a little-endian 64-bit length, that many bytes of JSON, and then the tensors' data.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "common/files.h"
#include "worker/loader/state_dict.h"

namespace baton {

class SafetensorsFile {
 public:
  struct Entry {
    StoredTensor tensor;
    int64_t position = 0;  // of its first byte, in the file
  };

  /// Reads the header, and checks that its tensors tile the rest of the file with no gap or overlap.
  /// Throws InputError naming the file, by `name` if that is given.
  explicit SafetensorsFile(const std::filesystem::path& path, const std::string& name = {});

  /// Sorted by name.
  const std::vector<Entry>& entries() const { return entries_; }

  /// Fills `out` from `position` on. Thread-safe. Throws InputError naming the file.
  void read(int64_t position, std::span<std::byte> out) const;

 private:
  std::string read_header(int64_t file_size) const;

  std::filesystem::path path_;  // as messages give it
  FileDescriptor file_;
  std::vector<Entry> entries_;
};

}  // namespace baton

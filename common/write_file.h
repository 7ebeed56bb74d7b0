// Writing at a place in a file.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <span>

#include "common/errors.h"
#include "common/files.h"

namespace baton {

/// Writes all of `bytes`. Throws std::system_error.
inline void write_at(const FileDescriptor& file, int64_t position, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file.get(), bytes.data(), bytes.size(), position);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw_errno("cannot write a file");
    position += written;
    bytes = bytes.subspan(written);
  }
}

}  // namespace baton

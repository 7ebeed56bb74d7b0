// Reaches a device's memory from other threads and processes, beside the device's own work.
#pragma once

#include <span>
#include <string>

#include "common/files.h"
#include "common/futex.h"
#include "kernels/device.h"

namespace baton {

/// What another process of this host needs in order to read a buffer. Either part may be empty.
struct MemoryHandle {
  std::string bytes;
  FileDescriptor descriptor;
};

/// A point in a device's work. Any thread may wait for it.
class Mark {
 public:
  virtual ~Mark() = default;

  /// Whether all work before the mark has ended by the deadline. Throws DeviceError.
  virtual bool wait(Deadline deadline) = 0;
};

/// One thread at a time uses it; a device has any number. Any call may throw DeviceError.
class Copier {
 public:
  struct Copy {
    std::byte* to;
    const std::byte* from;
    size_t bytes;
  };

  virtual ~Copier() = default;

  /// Whether the host can use the device's addresses as its own.
  virtual bool on_host() const = 0;
  /// Host memory that copies may use.
  virtual Buffer allocate_staging(size_t bytes) = 0;
  /// Each side lies in the device's memory, in staging or in an opened buffer. Returns when all have ended.
  /// None may write what another reads or writes.
  virtual void copy(std::span<const Copy> copies) = 0;
  /// The same as a part of the device's own work: in its order, from its thread, and without a wait.
  virtual void queue(std::span<const Copy> copies) { copy(copies); }

  /// For a whole buffer that was allocated with Commit::kShared.
  virtual MemoryHandle share(const Buffer& buffer, size_t bytes) = 0;
  /// Another process's buffer, for reading. Throws DeviceError, and is none the worse, if it is out of reach.
  virtual Buffer open(const MemoryHandle& handle, size_t bytes) = 0;
  /// Likewise the first `bytes` of a GPU allocation that any program has exported, by its cudaIpcMemHandle_t.
  virtual Buffer open_foreign(std::string_view /*handle*/, size_t /*bytes*/) {
    throw DeviceError("the workers compute on the CPU, and cannot read a GPU's memory");
  }
  /// A dma-buf of a whole buffer, for a network card; or nothing.
  virtual FileDescriptor dma_buf(const Buffer& buffer, size_t bytes) = 0;
};

}  // namespace baton

// A GPU's memory, offered to other processes and to network cards.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "common/files.h"
#include "kernels/cuda/side_threads.h"

namespace baton::cuda {

/// Random bytes that lie before a shared buffer. A GPU may claim a way to another that does not work, and so
/// an importer reads them back.
using Seal = std::array<uint32_t, 4>;

/// Zeroed when it returns, for every stream. Once it has been offered it is never freed, since CUDA forbids
/// that while another process has it open.
Buffer allocate_shared(Stream& stream, size_t bytes);

/// For the first `bytes` of a buffer from allocate_shared.
std::string export_handle(const Buffer& buffer, size_t bytes);
/// Nothing where the GPU or its driver has no dma-bufs.
FileDescriptor export_dma_buf(const Buffer& buffer, size_t bytes);

struct Import {
  Buffer buffer;
  const std::byte* seal = nullptr;
  Seal expected{};
};

/// Throws DeviceError, and leaves the GPU usable, for a handle that is malformed, stale or out of reach.
Import import_handle(SideThreads& side, std::string_view handle, size_t bytes);
/// The same for a bare cudaIpcMemHandle_t, which any program may have made. It is closed as the buffer goes.
Buffer import_foreign(const std::shared_ptr<SideThreads>& side, std::string_view handle, size_t bytes);

}  // namespace baton::cuda

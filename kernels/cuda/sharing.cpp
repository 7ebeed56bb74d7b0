#include "kernels/cuda/sharing.h"

#include <cudaTypedefs.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <cstring>
#include <random>
#include <tuple>

#include "common/errors.h"
#include "common/log.h"

namespace baton::cuda {
namespace {

// CUDA shares memory in pages of this size. A smaller allocation would take its neighbours along.
constexpr size_t kSharedPage = size_t{2} << 20;
// A dma-buf, and a network card's mapping, is made of whole pages. No host's are larger.
constexpr size_t kPage = 64 << 10;

/// The allocation around a shared buffer: the seal, a gap, and the buffer from the start of a page.
struct Surroundings {
  Owned<std::byte*, cudaFree> whole;
  Seal seal{};
  size_t bytes = 0;  // of the buffer
  bool offered = false;

  void operator()(std::byte* /*buffer*/) {
    if (offered) std::ignore = whole.release();
  }
};

/// What MemoryHandle::bytes holds. Both ends are on one host.
struct Handle {
  cudaIpcMemHandle_t memory;
  uint64_t offset, bytes;  // of the buffer
  Seal seal;
};

const Surroundings& offer(const Buffer& buffer, size_t bytes) {
  auto* surroundings = std::get_deleter<Surroundings>(buffer);
  BATON_CHECK(surroundings != nullptr && bytes <= surroundings->bytes);
  std::atomic_ref(surroundings->offered).store(true);
  return *surroundings;
}

/// Null if the driver lacks it. `version` is the one in the name of the function's type.
template <class Function>
Function find_in_driver(const char* name, unsigned version) {
  void* function = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return reinterpret_cast<Function>(function);
}

/// Whether the driver knows a mapping to be shorter than `bytes`.
bool ends_before(const void* mapping, uint64_t bytes) {
  const auto range_of = find_in_driver<PFN_cuMemGetAddressRange_v3020>("cuMemGetAddressRange", 3020);
  const auto start = reinterpret_cast<CUdeviceptr>(mapping);
  CUdeviceptr base = 0;
  size_t size = 0;
  return range_of != nullptr && range_of(&base, &size, start) == CUDA_SUCCESS && base + size - start < bytes;
}

}  // namespace

Buffer allocate_shared(Stream& stream, size_t bytes) {
  const size_t room = round_up(bytes + 2 * kPage, kSharedPage);
  Surroundings surroundings{.whole = stream.allocate_owned(room), .bytes = bytes};
  std::random_device random;
  for (uint32_t& word : surroundings.seal) word = random();
  const Buffer staged = Stream::allocate_pinned(sizeof(Seal));
  std::memcpy(staged.get(), &surroundings.seal, sizeof(Seal));

  std::byte* start = surroundings.whole.get();
  check(cudaMemsetAsync(start, 0, room, stream.handle()), "clearing memory");
  check(cudaMemcpyAsync(start, staged.get(), sizeof(Seal), cudaMemcpyHostToDevice, stream.handle()),
        "copying memory");
  stream.wait();
  return {start + kPage - reinterpret_cast<uintptr_t>(start) % kPage, std::move(surroundings)};
}

std::string export_handle(const Buffer& buffer, size_t bytes) {
  const Surroundings& surroundings = offer(buffer, bytes);
  Handle handle{.offset = static_cast<uint64_t>(buffer.get() - surroundings.whole.get()),
                .bytes = bytes,
                .seal = surroundings.seal};
  check(cudaIpcGetMemHandle(&handle.memory, surroundings.whole.get()), "sharing its memory");
  return {reinterpret_cast<const char*>(&handle), sizeof handle};
}

FileDescriptor export_dma_buf(const Buffer& buffer, size_t bytes) {
  offer(buffer, bytes);
  const auto handle_for =
      find_in_driver<PFN_cuMemGetHandleForAddressRange_v11070>("cuMemGetHandleForAddressRange", 11070);
  int descriptor = -1;
  if (handle_for == nullptr ||
      handle_for(&descriptor, reinterpret_cast<CUdeviceptr>(buffer.get()), round_up(bytes, kPage),
                 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) != CUDA_SUCCESS) {
    return {};
  }
  ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return FileDescriptor(descriptor);
}

Import import_handle(SideThreads& side, std::string_view text, size_t bytes) {
  Handle handle{};
  if (text.size() != sizeof handle) throw DeviceError("the handle is not one of a GPU's memory");
  std::memcpy(&handle, text.data(), sizeof handle);
  if (handle.offset > kPage || handle.bytes > INT64_MAX)
    throw DeviceError("the memory's handle is malformed");
  if (bytes > handle.bytes) {
    throw DeviceError(fmt::format("the shared memory has {} bytes; expected {}", handle.bytes, bytes));
  }

  const SideThreads::Turn turn = side.take_turn();
  void* memory = nullptr;
  // This also reaches a GPU that CUDA_VISIBLE_DEVICES hides, and fails where there is no peer access.
  check(cudaIpcOpenMemHandle(&memory, handle.memory, cudaIpcMemLazyEnablePeerAccess),
        "mapping another process's memory");
  const Buffer whole =
      side.release_aside({static_cast<std::byte*>(memory), ReleaseWith<cudaIpcCloseMemHandle>()});
  // A read past the end would be the end of CUDA in this process.
  if (ends_before(memory, handle.offset + bytes)) {
    throw DeviceError(fmt::format("the shared memory has fewer than the {} bytes that it claims", bytes));
  }
  return {.buffer = Buffer(whole, whole.get() + handle.offset), .seal = whole.get(), .expected = handle.seal};
}

Buffer import_foreign(const std::shared_ptr<SideThreads>& side, std::string_view text, size_t bytes) {
  cudaIpcMemHandle_t handle{};
  if (text.size() != sizeof handle) throw DeviceError("the handle is not one of a GPU's memory");
  std::memcpy(&handle, text.data(), sizeof handle);
  const auto close = [side](std::byte* memory) {
    try {
      const SideThreads::Turn turn = side->take_turn();
      cudaIpcCloseMemHandle(memory);
    } catch (const DeviceError& error) {
      log::warning("another process's memory stays mapped: {}", error.what());
    }
  };
  Buffer whole;  // goes after the turn
  const SideThreads::Turn turn = side->take_turn();
  void* memory = nullptr;
  check(cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess),
        "mapping another process's memory");
  whole = Buffer(static_cast<std::byte*>(memory), close);
  if (ends_before(memory, bytes)) throw DeviceError(fmt::format("its allocation ends before byte {}", bytes));
  return whole;
}

}  // namespace baton::cuda

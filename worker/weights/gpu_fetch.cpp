#include "worker/weights/gpu_fetch.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "common/errors.h"
#include "common/write_file.h"
#include "kernels/copier.h"

namespace baton {
namespace {

constexpr int64_t kStagingBytes = int64_t{8} << 20;

/// `pieces` lie in one allocation.
Buffer open_allocation(Copier& copier, std::span<const GpuPiece> pieces) {
  const GpuPiece& last =
      *std::ranges::max_element(pieces, {}, [](const GpuPiece& piece) { return piece.offset + piece.bytes; });
  try {
    return copier.open_foreign(last.handle, last.offset + last.bytes);
  } catch (const DeviceError& error) {
    reject("cannot read {} by CUDA IPC: {}", last.name, error.what());
  }
}

}  // namespace

void fetch_from_gpu(Device& device, std::vector<GpuPiece> pieces, const std::filesystem::path& file,
                    const std::function<void()>& progress) {
  const FileDescriptor out(::open(file.c_str(), O_WRONLY | O_CLOEXEC));
  if (!out) throw_errno("cannot open the engine's copy of the weights");
  const std::shared_ptr<Copier> copier = device.make_copier();
  BATON_CHECK(copier != nullptr);
  const Buffer staging = copier->allocate_staging(kStagingBytes);

  std::erase_if(pieces, [](const GpuPiece& piece) { return piece.bytes == 0; });
  std::ranges::sort(pieces, {}, &GpuPiece::handle);
  for (auto first = pieces.begin(); first != pieces.end();) {
    const std::span together(first, std::ranges::upper_bound(pieces, first->handle, {}, &GpuPiece::handle));
    const Buffer allocation = open_allocation(*copier, together);
    for (const GpuPiece& piece : together) {
      for (int64_t done = 0; done < piece.bytes; done += kStagingBytes) {
        const auto bytes = static_cast<size_t>(std::min(kStagingBytes, piece.bytes - done));
        copier->copy(std::array{Copier::Copy{staging.get(), allocation.get() + piece.offset + done, bytes}});
        write_at(out, piece.position + done, {staging.get(), bytes});
        progress();
      }
    }
    first += std::ssize(together);
  }
}

}  // namespace baton

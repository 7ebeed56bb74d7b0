#include "kernels/host_device.h"

#include <sys/mman.h>

#include <cstring>

#include "common/errors.h"
#include "kernels/host_copier.h"
#include "kernels/kv_cache.h"
#include "kernels/rows.h"

namespace baton {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

std::byte* row_bytes(const Tensor& tensor, int row) { return tensor.slice_rows({row, row + 1}).data; }

size_t row_size(const Tensor& tensor) { return tensor.cols * size_of(tensor.dtype); }

class FinishedDownload final : public Download {
 public:
  explicit FinishedDownload(const Tensor& from) {
    bytes_.reserve(from.rows * row_size(from));
    for (int row = 0; row < from.rows; ++row) {
      bytes_.insert(bytes_.end(), row_bytes(from, row), row_bytes(from, row) + row_size(from));
    }
  }

  std::span<const std::byte> wait(const std::function<void()>&) override { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace

Buffer HostDevice::allocate(size_t bytes, Commit commit) {
  if (commit == Commit::kShared) return allocate_shared(bytes);
  const size_t mapped = bytes + kHugePage;
  void* base = ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (commit == Commit::kOnUse ? MAP_NORESERVE : 0), -1, 0);
  if (base == MAP_FAILED) throw_errno(fmt::format("cannot reserve {} bytes of memory", bytes));
  const auto address = reinterpret_cast<uintptr_t>(base);
  std::byte* start = static_cast<std::byte*>(base) + (round_up<uintptr_t>(address, kHugePage) - address);
  // Only advice: a kernel without transparent huge pages refuses it, and small pages do. Memory that is
  // committed on use gets it too: a prompt would otherwise take a fault for every 4 KB of fresh KV.
  ::madvise(start, bytes, MADV_HUGEPAGE);
  return {start, [base, mapped](std::byte*) { ::munmap(base, mapped); }};
}

void HostDevice::upload(const void* from, const Tensor& to) {
  const size_t size = row_size(to);
  for (int row = 0; row < to.rows && size > 0; ++row) {
    std::memcpy(row_bytes(to, row), static_cast<const std::byte*>(from) + row * size, size);
  }
}

std::unique_ptr<Download> HostDevice::begin_download(const Tensor& from) {
  return std::make_unique<FinishedDownload>(from);
}

std::shared_ptr<Copier> HostDevice::make_copier() { return make_host_copier(); }

void HostDevice::run(const CopyBlock& op) {
  const KvLayer& cache = op.cache;
  std::memmove(cache.data + cache.offset(static_cast<int>(op.to), 0),
               cache.data + cache.offset(static_cast<int>(op.from), 0), cache.block_bytes());
}

void HostDevice::run(const GatherRows& op) {
  for (int row = 0; row < op.out.rows; ++row) {
    const int source = op.indices ? op.indices.row<int32_t>(0)[row] : row;
    std::memcpy(row_bytes(op.out, row), row_bytes(op.x, source), row_size(op.out));
  }
}

}  // namespace baton

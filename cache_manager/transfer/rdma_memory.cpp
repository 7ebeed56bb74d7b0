#include "cache_manager/transfer/rdma_memory.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "common/errors.h"
#include "common/log.h"

namespace baton::rdma {
namespace {

// A pool on the host takes memory only as it fills, but registering it takes all at once, and for good.
// Staging instead costs a memcpy, which is nothing beside a CPU's time for computing the same KV.
constexpr uint64_t kLargestPinnedPool = uint64_t{1} << 30;

constexpr uint64_t kLargestStaging = 8 << 20, kSmallestStaging = 16 << 10;
constexpr uint64_t kLinksThatShareTheLimit = 16;

std::string with_limit(const Error& error) {
  const uint64_t limit = lockable_bytes();
  return limit == RLIM_INFINITY ? error.what()
                                : fmt::format("{}; ulimit -l is {}", error.what(), limit >> 10);
}

Region register_on_host(const Nic& nic, const transfer::PoolMemory& pool) {
  if (pool.bytes > kLargestPinnedPool)
    throw Error(fmt::format("registering it would take all its {} MiB at once", pool.bytes >> 20));
  if (pool.bytes > lockable_bytes() / 2)  // queues need some too
    throw Error(fmt::format("its {} KiB are too many to pin", pool.bytes >> 10));
  Region region = nic.register_memory(pool.buffer.get(), pool.bytes);
  log::info("RDMA reaches the KV pool directly, as pinned memory");
  return region;
}

Region register_on_device(const Nic& nic, const transfer::PoolMemory& pool, Copier& copier) {
  std::string trouble = "the GPU offers no dma-buf";
  try {
    if (const FileDescriptor dma_buf = copier.dma_buf(pool.buffer, pool.bytes)) {
      Region region = nic.register_dma_buf(dma_buf.get(), pool.buffer.get(), pool.bytes);
      log::info("RDMA reaches the KV pool directly, as a dma-buf");
      return region;
    }
  } catch (const Error& error) {
    trouble = error.what();
  }
  try {
    Region region = nic.register_memory(pool.buffer.get(), pool.bytes);
    log::info("RDMA reaches the KV pool directly, as peer memory");
    return region;
  } catch (const Error& error) {
    throw Error(fmt::format("{}, and as peer memory, {}", trouble, error.what()));
  }
}

Registered make_slots(const Nic& nic, Copier& copier) {
  const uint64_t share = std::bit_floor(lockable_bytes() / kLinksThatShareTheLimit);
  for (uint64_t bytes = std::clamp(share, kSmallestStaging, kLargestStaging);; bytes /= 2) {
    Buffer buffer = copier.allocate_staging(bytes);
    try {
      Region region = nic.register_memory(buffer.get(), bytes);
      return {std::move(buffer), bytes, std::move(region)};
    } catch (const Error& error) {
      if (bytes == kSmallestStaging) throw Error(with_limit(error));
    }
  }
}

}  // namespace

uint64_t lockable_bytes() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  if (syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
    return RLIM_INFINITY;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

std::optional<Registered> register_pool(const Nic& nic, const transfer::PoolMemory& pool, Copier& copier) {
  try {
    return Registered(pool.buffer, pool.bytes,
                      copier.on_host() ? register_on_host(nic, pool) : register_on_device(nic, pool, copier));
  } catch (const Error& error) {
    log::info("RDMA stages the KV pool through host memory: {}", with_limit(error));
    return std::nullopt;
  }
}

Registered make_scratch(const Nic& nic) {
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes{};
  };
  const auto line = std::make_shared<Line>();
  try {
    return {Buffer(line, line->bytes.data()), sizeof(Line),
            nic.register_memory(line->bytes.data(), sizeof(Line))};
  } catch (const Error& error) {
    throw Error(with_limit(error));
  }
}

Staging::Staging(const Nic& nic, const transfer::PoolMemory& pool)
    : pool_(pool.buffer.get()), copier_(pool.make_copier()), memory_(make_slots(nic, *copier_)) {}

void Staging::copy(Way way, uint64_t part, const transfer::Extents& extents) {
  BATON_CHECK(transfer::total_bytes(extents) <= slot_bytes());
  std::byte* in_slot = memory_.data() + slot_offset(part, memory_.local().bytes);
  std::vector<Copier::Copy> copies;
  for (const auto [offset, bytes] : extents) {
    std::byte* in_pool = pool_ + offset;
    copies.push_back(way == Way::kToPool ? Copier::Copy{in_pool, in_slot, bytes}
                                         : Copier::Copy{in_slot, in_pool, bytes});
    in_slot += bytes;
  }
  copier_->copy(copies);
}

}  // namespace baton::rdma

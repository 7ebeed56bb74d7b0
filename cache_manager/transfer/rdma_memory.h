// How a card gets at KV: in the pool itself where that can be registered, and otherwise in host memory beside
// it.
#pragma once

#include "cache_manager/transfer/comm_manager.h"
#include "cache_manager/transfer/rdma_queue_pair.h"

namespace baton::rdma {

/// RLIMIT_MEMLOCK, unless this process is exempt from it.
uint64_t lockable_bytes();

/// A buffer, for as long as it is registered.
class Registered {
 public:
  Registered(Buffer buffer, size_t bytes, Region region)
      : buffer_(std::move(buffer)), bytes_(bytes), region_(std::move(region)) {}

  std::byte* data() const { return buffer_.get(); }
  Window local() const { return {reinterpret_cast<uint64_t>(data()), bytes_, region_->lkey}; }
  Window remote() const { return {reinterpret_cast<uint64_t>(data()), bytes_, region_->rkey}; }

 private:
  Buffer buffer_;
  size_t bytes_;
  Region region_;
};

/// Logs how it went. Gives nothing if the card cannot reach the pool, or if that would pin too much of the
/// host.
std::optional<Registered> register_pool(const Nic& nic, const transfer::PoolMemory& pool, Copier& copier);

/// A few zeroed bytes of the host's. Throws Error.
Registered make_scratch(const Nic& nic);

/// Slots of host memory, which the parts of a stream take in turn.
class Staging {
 public:
  static constexpr uint64_t kSlots = 4;

  /// As large as is useful, or as a fair share of RLIMIT_MEMLOCK allows. Throws Error.
  Staging(const Nic& nic, const transfer::PoolMemory& pool);

  const Registered& memory() const { return memory_; }
  uint64_t slot_bytes() const { return memory_.local().bytes / kSlots; }
  /// The start of the slot for the part with this number, in staging of `bytes` in all.
  static uint64_t slot_offset(uint64_t part, uint64_t bytes) { return part % kSlots * (bytes / kSlots); }

  enum class Way : uint8_t { kFromPool, kToPool };
  /// Between a part's slot and its extents of the pool.
  void copy(Way way, uint64_t part, const transfer::Extents& extents);

 private:
  std::byte* pool_;
  std::shared_ptr<Copier> copier_;
  Registered memory_;
};

}  // namespace baton::rdma

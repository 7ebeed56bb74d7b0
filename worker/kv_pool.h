// One rank's KV cache: how large it may be, and its memory.
#pragma once

#include <span>
#include <vector>

#include "common/config.h"
#include "kernels/device.h"
#include "kernels/kv_cache.h"

namespace baton {

class KvPool {
 public:
  /// It has no blocks until allocate. A shape that has its head_bytes keeps them.
  KvPool(Device& device, std::vector<KvLayer> shapes, int block_size);

  /// Over all layers.
  int64_t block_bytes() const;
  int blocks() const { return layers_.front().blocks; }
  DType dtype() const { return layers_.front().dtype; }
  std::span<const KvLayer> layers() const { return layers_; }
  /// All layers, one after another.
  const Buffer& buffer() const { return buffer_; }

  /// Reserves the memory. On a CPU a block takes none until it is first written.
  void allocate(int blocks, Commit commit = Commit::kOnUse);
  /// Frees the memory. Allocate as many blocks again before any other use.
  void release() { buffer_.reset(); }
  void copy(BlockId from, BlockId to);

 private:
  Device& device_;
  std::vector<KvLayer> layers_;
  Buffer buffer_;
};

/// `layers`, which have the weights' type, in the one that --kv-cache-dtype names. Throws InputError if the
/// device cannot hold that.
std::vector<KvLayer> with_cache_type(std::vector<KvLayer> layers, const CacheConfig& cache,
                                     const Device& device);

/// What a rank's weights, activations and KV may take.
struct MemoryBudget {
  int64_t bytes = 0;
  bool on_host = true;
};

/// What may be taken of a device's free memory. Graphs, probes and the kernels that libraries load late all
/// need the rest.
constexpr int64_t usable_bytes(const DeviceMemory& memory) { return memory.free - memory.total / 40; }

/// The budget on a device that has its own memory, before the model is loaded.
MemoryBudget device_budget(const Config& config, int rank, const DeviceMemory& memory);

/// The blocks to have when `budget` must hold the pool and `others`. Throws InputError, stating the
/// bytes needed and available, when the pool that the config asks for, or else one block, does not fit.
int choose_pool_blocks(const Config& config, int64_t block_bytes, int64_t others, MemoryBudget budget);

}  // namespace baton

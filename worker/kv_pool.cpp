#include "worker/kv_pool.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "common/errors.h"

namespace baton {

KvPool::KvPool(Device& device, std::vector<KvLayer> shapes, int block_size)
    : device_(device), layers_(std::move(shapes)) {
  for (KvLayer& layer : layers_) {
    layer.block_size = block_size;
    if (layer.head_bytes == 0) layer.head_bytes = device.kv_head_bytes(layer);
  }
}

int64_t KvPool::block_bytes() const {
  int64_t bytes = 0;
  for (const KvLayer& layer : layers_) bytes += layer.block_bytes();
  return bytes;
}

void KvPool::allocate(int blocks, Commit commit) {
  buffer_ = device_.allocate(blocks * block_bytes(), commit);
  std::byte* next = buffer_.get();
  for (KvLayer& layer : layers_) {
    layer.blocks = blocks;
    layer.data = std::exchange(next, next + blocks * layer.block_bytes());
  }
}

void KvPool::copy(BlockId from, BlockId to) {
  const Range pool{0, blocks()};
  BATON_CHECK(pool.contains(static_cast<int>(from)) && pool.contains(static_cast<int>(to)));
  for (const KvLayer& layer : layers_) device_.run(CopyBlock{layer, from, to});
}

std::vector<KvLayer> with_cache_type(std::vector<KvLayer> layers, const CacheConfig& cache,
                                     const Device& device) {
  for (const DType type : {DType::kBFloat16, DType::kFloat16, DType::kFloat32, DType::kInt8}) {
    if (name_of(type) != cache.dtype) continue;
    for (KvLayer& layer : layers) {
      if (device.own_memory() && type != layer.dtype && type != DType::kInt8) {
        reject("--kv-cache-dtype is {}; a GPU holds the KV cache in int8 or in the weights' type, here {}",
               cache.dtype, name_of(layer.dtype));
      }
      layer.dtype = type;
    }
  }
  return layers;
}

MemoryBudget device_budget(const Config& config, int rank, const DeviceMemory& memory) {
  int64_t bytes = usable_bytes(memory);
  if (!config.cache.kv_cache_memory_bytes && !config.cache.num_blocks_override &&
      !config.cache.free_memory_fraction) {
    const auto share =
        static_cast<int64_t>(config.cache.memory_utilization * static_cast<double>(memory.total));
    bytes = std::min(bytes, share - memory.taken);
  }
  const std::vector<int>& ids = config.device.device_ids;
  return {.bytes = ids.empty() ? bytes : bytes / std::ranges::count(ids, ids[rank]), .on_host = false};
}

int choose_pool_blocks(const Config& config, int64_t block_bytes, int64_t others, MemoryBudget budget) {
  const CacheConfig& cache = config.cache;
  const int64_t fitting = std::max<int64_t>(0, budget.bytes - others) / block_bytes;
  const int64_t addressable = INT_MAX / cache.block_size;  // a slot is an int32
  int64_t blocks = 0;
  const char* wish = "one KV block";
  if (cache.num_blocks_override) {
    blocks = *cache.num_blocks_override;
    wish = "the KV pool of --num-gpu-blocks-override";
    if (blocks > addressable)
      reject("--num-gpu-blocks-override is {}; expected at most {}", blocks, addressable);
  } else if (cache.kv_cache_memory_bytes) {
    blocks = std::min(*cache.kv_cache_memory_bytes / block_bytes, addressable);
    wish = "the KV pool of --kv-cache-memory-bytes";
    if (blocks == 0)
      reject("--kv-cache-memory-bytes is {}; one block takes {}", *cache.kv_cache_memory_bytes, block_bytes);
  } else {
    // The prefix cache ends up filling the pool, and a host has other tenants. So take half of what is left
    // there, or more if one whole context needs it. Never take more than a full batch of whole contexts could
    // use.
    const int64_t context = ceil_div(*config.model.max_model_len, cache.block_size);
    const int64_t useful = context * std::max(config.scheduler.max_num_seqs, SchedulerConfig().max_num_seqs);
    int64_t fair = budget.on_host ? std::max(fitting / 2, context) : fitting;
    if (cache.free_memory_fraction)
      fair = static_cast<int64_t>(*cache.free_memory_fraction * static_cast<double>(fitting));
    blocks = std::max<int64_t>(1, std::min({fair, fitting, useful, addressable}));
  }
  if (cache.max_tokens) blocks = std::min<int64_t>(blocks, (*cache.max_tokens - 1) / cache.block_size + 1);
  if (blocks > fitting) {
    reject(
        "not enough {}memory for the weights, the activations and {}: a rank needs {} bytes, and {} are "
        "available; a lower --max-model-len, --max-num-seqs or --max-num-batched-tokens needs less",
        budget.on_host ? "" : "GPU ", wish, others + blocks * block_bytes,
        std::max<int64_t>(0, budget.bytes));
  }
  return static_cast<int>(blocks);
}

}  // namespace baton

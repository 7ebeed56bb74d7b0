// How keys and values lie in memory on a CPU. It is the same on every path.
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/kv_cache.h"

namespace baton::cpu {

/// One head of one block: the keys, then the values.
///
/// Where the block size is a multiple of 16, keys lie in panels with a token to a lane, so that scores come
/// from the matrix kernel. Otherwise they lie token by token, and attention gathers them into such panels.
/// A token's value is pair groups of 32 dimensions, padded with zeros.
template <class T>
class KvHead {
 public:
  KvHead(const KvLayer& layer, int block, int head)
      : layer_(layer), keys_(reinterpret_cast<T*>(layer.data + layer.offset(block, head))) {}

  static constexpr bool in_panels(const KvLayer& layer) { return layer.block_size % kLanes == 0; }
  static constexpr int value_size(const KvLayer& layer) { return round_up(layer.head_dim, kPairGroup); }
  static constexpr size_t bytes(const KvLayer& layer) {
    return sizeof(T) * layer.block_size * (layer.head_dim + value_size(layer));
  }

  /// The panel that starts at token `offset`, or that token's own key.
  T* keys(int64_t offset) const { return keys_ + offset * layer_.head_dim; }
  T* value(int64_t offset) const { return keys(layer_.block_size) + offset * value_size(layer_); }

 private:
  const KvLayer& layer_;
  T* keys_;
};

}  // namespace baton::cpu

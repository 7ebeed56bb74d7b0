// How keys and values lie in memory on a CPU. It is the same on every path.
#pragma once

#include <cstring>

#include "kernels/cpu/layout.h"
#include "kernels/kv_cache.h"

namespace baton::cpu {

/// Calls `visit` with a value of the C++ type of a cache's elements.
template <class Visitor>
decltype(auto) visit_cache_type(DType dtype, Visitor&& visit) {
  if (dtype == DType::kInt8) return visit(int8_t{});
  return visit_float_type(dtype, visit);
}

/// The elements that one token's value takes.
constexpr int value_size(const KvLayer& layer) { return round_up(layer.head_dim, kPairGroup); }
constexpr bool keys_in_panels(const KvLayer& layer) { return layer.block_size % kLanes == 0; }

/// Makes `key` the one in `lane` of a panel.
template <class T>
void put_in_panel(const T* key, int dim, int lane, T* panel) {
  for (int d = 0; d < dim; d += 2, panel += kPairGroup) {
    if constexpr (pair_index<T>(0, 1) == 1) {
      std::memcpy(panel + pair_index<T>(lane, 0), key + d, 2 * sizeof(T));
    } else {
      panel[pair_index<T>(lane, 0)] = key[d];
      panel[pair_index<T>(lane, 1)] = key[d + 1];
    }
  }
}

/// One head of one block: the keys, then the values; in int8, then the keys' scales and the values'.
///
/// Where the block size is a multiple of 16, keys lie in panels with a token to a lane. Otherwise they lie
/// token by token, and attention gathers them into such panels. A token's value is pair groups of 32
/// dimensions, padded with zeros.
template <class T>
class KvHead {
 public:
  static constexpr bool kScaled = std::is_same_v<T, int8_t>;

  KvHead(const KvLayer& layer, int block, int head)
      : layer_(layer), start_(layer.data + layer.offset(block, head)) {}

  static constexpr size_t bytes(const KvLayer& layer) {
    return element_bytes(layer) + (kScaled ? 2 * sizeof(float) * layer.block_size : 0);
  }

  /// The panel that starts at token `offset`, or that token's own key.
  T* keys(int64_t offset) const { return reinterpret_cast<T*>(start_) + offset * layer_.head_dim; }
  T* value(int64_t offset) const { return keys(layer_.block_size) + offset * value_size(layer_); }
  float* key_scales() const { return reinterpret_cast<float*>(start_ + element_bytes(layer_)); }
  float* value_scales() const { return key_scales() + layer_.block_size; }

 private:
  static constexpr size_t element_bytes(const KvLayer& layer) {
    return round_up(sizeof(T) * layer.block_size * (layer.head_dim + value_size(layer)), sizeof(float));
  }

  const KvLayer& layer_;
  std::byte* start_;
};

}  // namespace baton::cpu

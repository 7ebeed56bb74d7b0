// The operations on the KV cache, cut into pieces for the threads.
#pragma once

#include <string>
#include <vector>

#include "kernels/cpu/attention/kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace baton::cpu {

/// Each function does what Device's of the same name says.
class PagedAttention {
 public:
  PagedAttention(const AttentionKernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  /// The same on every path. It must change whenever KvHead does.
  static std::string kv_layout() { return "cpu 1"; }
  static size_t kv_head_bytes(const KvLayer& layer);
  void run(const RopeAndStore& op);
  void run(const Attention& op);

 private:
  const AttentionKernels& kernels_;
  ThreadPool& pool_;
  std::vector<AttentionTile> tiles_;
};

}  // namespace baton::cpu

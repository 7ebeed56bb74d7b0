// The operations on the KV cache, cut into pieces for the threads.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "kernels/cpu/attention/kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace baton::cpu {

/// Each function does what Device's of the same name says.
class PagedAttention {
 public:
  PagedAttention(const AttentionKernels& kernels, ThreadPool& pool);

  /// The same on every path. It must change whenever KvHead does.
  static std::string kv_layout() { return "cpu 1"; }
  static size_t kv_head_bytes(const KvLayer& layer);
  void run(const RopeAndStore& op);
  void run(const Attention& op);

 private:
  /// Each cache head of a span has `parts` pieces. They share out its queries or, if it is split, its
  /// segments.
  struct SpanPlan {
    AttentionSpan span;
    int first_item = 0, parts = 0;
    int first_counter = -1;  // negative unless it is split
    int64_t first_sum = 0;
  };
  struct alignas(64) Counter {
    std::atomic<int> segments_done{0};
  };

  int plan(const Attention& op);
  const SpanPlan& plan_of(int item) const;
  AttentionPiece piece_at(const Attention& op, int item) const;
  void run_item(const Attention& op, int item, bool last, AttentionWorkspace& workspace);
  void redo_by_rows(const Attention& op, const AttentionPiece& piece, AttentionWorkspace& workspace) const;

  const AttentionKernels& kernels_;
  ThreadPool& pool_;
  std::unique_ptr<AttentionWorkspace[]> workspaces_;  // by thread
  std::vector<SpanPlan> plans_;
  std::vector<Counter> counters_;  // for each head of a split span; zero between operations
  std::vector<float> sums_;        // for each segment of those
};

}  // namespace baton::cpu

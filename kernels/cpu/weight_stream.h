// Prefetches each thread's share of one matrix after another, without a pause between them.
//
// A core's own prefetcher follows one stream in each page, and only so far ahead. So lines are asked for in
// turn from several whole pages, while the kernel reads those before in plain order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "kernels/cpu/thread_pool.h"
#include "kernels/tensor.h"

namespace baton::cpu {

/// A cursor that goes through some memory, and then on into other memory. Asking for any address is harmless.
class WeightStream {
 public:
  static constexpr int64_t kLine = 64, kPage = 4096, kPages = 12;
  /// The least by which it must be ahead of a reader, for every line to have arrived.
  static constexpr int64_t kLead = (kPages + 2) * kPage;

  WeightStream() = default;
  WeightStream(uintptr_t begin, uintptr_t end) : end_(end) { open(begin); }

  /// Asks for that many bytes more.
  [[gnu::always_inline]] void advance(int64_t bytes) {
    for (owed_ += bytes; owed_ > 0;) {
      // NOLINTBEGIN(performance-no-int-to-ptr)
      if (pages_ == kPages) {
#pragma GCC unroll 16
        for (int64_t i = 0; i < kPages; ++i)
          __builtin_prefetch(reinterpret_cast<void*>(next_ + i * kPage), 0, 2);
      } else {
        for (int64_t i = 0; i < pages_; ++i)
          __builtin_prefetch(reinterpret_cast<void*>(next_ + i * kPage), 0, 2);
      }
      // NOLINTEND(performance-no-int-to-ptr)
      owed_ -= pages_ * kLine;
      next_ += kLine;
      if (next_ % kPage == 0) open(next_ + (pages_ - 1) * kPage);
    }
  }

 private:
  friend class WeightStreams;

  [[gnu::always_inline]] void open(uintptr_t address) {
    if (address >= end_) {
      if (then_ == 0) owed_ = INT64_MIN / 2;  // there is nothing more
      address = then_;
      end_ = UINTPTR_MAX;
    }
    next_ = address / kPage * kPage;
    pages_ = static_cast<int64_t>(std::min<uintptr_t>(kPages, (end_ - next_ - 1) / kPage + 1));
  }

  /// How far past `address` it has come.
  int64_t lead_on(uintptr_t address) const {
    const auto line = static_cast<int64_t>(next_ % kPage);
    return static_cast<int64_t>(next_ - address) + line * (pages_ - 1) + owed_;
  }

  uintptr_t next_ = 0, end_ = 0, then_ = 0;
  int64_t pages_ = kPages, owed_ = 0;
};

/// Shares matrices among a pool's threads. Which matrix follows which is learnt from the step before.
class WeightStreams {
 public:
  /// Equal pieces of a matrix, one after another.
  struct Pieces {
    const std::byte* first = nullptr;
    int64_t bytes = 0;  // of each
    int count = 0;
  };

  explicit WeightStreams(ThreadPool& pool) : pool_(pool), threads_(pool.size()) {}

  /// Calls work(piece, thread, stream) for each piece. The stream is `lead` bytes past the piece's start, and
  /// `work` should advance it evenly by the piece's bytes.
  template <class Work>
  void for_each(const Pieces& pieces, int64_t lead, const Work& work) {
    begin(pieces);
    pool_.for_each(shares(pieces) * kRuns, [&](int item, int thread) {
      const Range run = run_of(item);
      if (run.empty()) return;
      WeightStream& stream = stream_for(item / kRuns, run, thread, lead);
      for (int piece = run.begin; piece < run.end; ++piece) work(piece, thread, stream);
    });
  }

 private:
  // Memory idles while a thread takes an item. So a share is a few runs, each half of what is left.
  static constexpr int kRuns = 6;

  struct alignas(128) Thread {
    WeightStream own, stolen;
  };

  int shares(const Pieces& pieces) const { return std::min(pool_.size(), pieces.count); }
  Range share_of(const Pieces& pieces, int thread) const;
  Range run_of(int item) const;
  void begin(const Pieces& pieces);
  WeightStream& stream_for(int owner, Range run, int thread, int64_t lead);

  ThreadPool& pool_;
  Pieces current_, following_;
  std::unordered_map<const std::byte*, Pieces> successors_;
  std::vector<Thread> threads_;
};

}  // namespace baton::cpu

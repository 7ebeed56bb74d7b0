#include "kernels/cpu/thread_pool.h"

#include <algorithm>

#include "common/errors.h"
#include "common/placement.h"
#include "common/spin.h"
#include "kernels/tensor.h"

namespace baton::cpu {
namespace {

using namespace std::chrono_literals;

// Longer than the serial work inside and between steps, so that a busy pool never pays for a wake-up.
constexpr auto kSpin = 1000us;
constexpr int kMostItems = UINT16_MAX;
// No counter is shared by more threads than this, and no thread wakes more.
constexpr int kBranches = 4;

/// Whether `amount` completes `total`. If so, the counter is left at 0 for the next job.
bool completes(std::atomic<int>& done, int amount, int total) {
  if (amount == total) return true;
  if (done.fetch_add(amount, std::memory_order_acq_rel) + amount < total) return false;
  done.store(0, std::memory_order_relaxed);
  return true;
}

int top_of_tree(int leaves) {
  while (leaves > kBranches) leaves = ceil_div(leaves, kBranches);
  return leaves;
}

}  // namespace

ThreadPool::ThreadPool(int threads, std::span<const std::vector<int>> seats)
    : members_(threads), tallies_(threads) {
  static_assert(std::atomic<Items>::is_always_lock_free);
  BATON_CHECK(threads >= 1 && threads <= kMostItems);
  try {
    for (int thread = 1; thread < threads; ++thread) {
      threads_.emplace_back([this, thread, seat = seats.empty() ? std::vector<int>() : seats[thread]] {
        if (!seat.empty()) keep_to(seat);
        serve(thread);
      });
    }
  } catch (const std::system_error& error) {
    stop();
    reject("cannot start {} compute threads ({}); lower --threads", threads, error.what());
  }
  if (!seats.empty()) keep_to(seats[0]);
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  ending_ = true;
  posted_.items = {posted_.items.load().job + 1, 0, kMostItems};
  for (Member& member : members_) member.bell.add(1);
}

int ThreadPool::threads_for(Items job) const { return std::min<int>(size(), job.end); }

/// A few lines of each run, or one of each of several pages: see weight_stream.h.
void ThreadPool::Prefetch::step() {
  constexpr uintptr_t kPages = 12, kLine = 64, kRunLines = 3;
  if (next >= end) return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto fetch = [](uintptr_t address) { __builtin_prefetch(reinterpret_cast<void*>(address), 0, 2); };
  if (runs > 0) {
    for (uintptr_t line = 0; line < kRunLines; ++line, next += kLine) {
      for (int run = 0; run < runs; ++run) fetch(next + run * stride);
    }
    return;
  }
  for (uintptr_t page = 0; page < kPages; ++page) fetch(next + page * kPage);
  next += kLine;
  if (next % kPage == 0) next += (kPages - 1) * kPage;
}

template <class Done>
bool ThreadPool::spin(int thread, const Done& done) {
  const auto poll = [&] {
    if (done()) return true;
    members_[thread].wanted.step();
    return false;
  };
  return spin_until(poll, kSpin);
}

void ThreadPool::run(int count, const void* context, Call call) {
  if (count <= 1 || size() == 1) {
    for (int item = 0; item < count; ++item) call(context, item, 0);
    return;
  }
  for (int first = 0; first < count; first += kMostItems) {
    const Items job{posted_.items.load(std::memory_order_relaxed).job + 1, 0,
                    static_cast<uint16_t>(std::min(kMostItems, count - first))};
    expected_ += top_of_tree(threads_for(job));
    posted_.call = call;
    posted_.context = context;
    posted_.first_item = first;
    posted_.items = job;
    work(job, 0);
    if (spin(0, [&] { return finished_.load() == expected_; })) continue;
    // This wait is for our own threads. If one hangs, the engine sees no progress and ends the process.
    for (uint32_t seen = 0; (seen = finished_.load()) != expected_;)
      finished_.wait_while(seen, {}, Clock::now() + 1h);
  }
}

void ThreadPool::serve(int thread) {
  for (Items job = await_job(thread, {}); !ending_; job = await_job(thread, job)) work(job, thread);
}

/// A job that is too small for this thread neither wakes it nor keeps it awake.
ThreadPool::Items ThreadPool::await_job(int thread, Items last) {
  Member& self = members_[thread];
  Items job{};
  const auto wanted = [&] {
    job = posted_.items;
    return job != last && thread < job.end;
  };
  while (!spin(thread, wanted)) {
    // Whoever has seen a job looks at `asleep` afterwards, so one of the two sees the other.
    const uint32_t rings = self.bell.load();
    self.asleep = true;
    while (!wanted() && !self.bell.wait_while(rings, {}, Clock::now() + 1h)) continue;
    self.asleep = false;
  }
  return job;
}

void ThreadPool::work(Items job, int thread) {
  const int first_child = thread * kBranches + 1;
  for (int child = first_child; child < std::min(threads_for(job), first_child + kBranches); ++child) {
    Member& member = members_[child];
    if (member.asleep && member.asleep.exchange(false)) member.bell.add(1);
  }
  const auto take_next = [&]() -> std::optional<int> {
    const auto had = take(job, thread, [](Items left) { return ++left.begin, left; });
    return had ? std::optional<int>(had->begin) : std::nullopt;
  };
  for (std::optional<int> item = take_next(); item || (item = steal(job, thread));) {
    const int first = *item;
    int count = 0;
    for (; item; item = take_next(), ++count)
      posted_.call(posted_.context, posted_.first_item + *item, thread);
    report(job, first, count);
  }
}

/// Replaces what `owner` has left of the job with split(that). Returns what it had, unless that was nothing.
template <class Split>
std::optional<ThreadPool::Items> ThreadPool::take(Items job, int owner, const Split& split) {
  std::atomic<Items>& word = members_[owner].left;
  for (Items seen = word;;) {
    Items left = seen;
    if (seen.job != job.job) {
      // While the job is posted, the word can only be older: nobody has touched this share yet.
      if (posted_.items.load() != job) return {};
      const Range share = even_share(job.end, threads_for(job), owner);
      left = {job.job, static_cast<uint16_t>(share.begin), static_cast<uint16_t>(share.end)};
    }
    if (left.begin == left.end) return {};
    if (word.compare_exchange_weak(seen, split(left))) return left;
  }
}

/// Returns the first of the stolen items, and makes the others this thread's own. A thread tries those at the
/// distances 1, 2, 4, ... The caller tries them all, so that it can finish a job alone.
std::optional<int> ThreadPool::steal(Items job, int thread) {
  const auto near_half = [](Items left) { return left.end = (left.begin + left.end) / 2, left; };
  const int threads = threads_for(job);
  for (int distance = 1; distance < threads; distance += thread == 0 ? 1 : distance) {
    if (thread == 0 && finished_.load() == expected_) break;
    if (const auto had = take(job, (thread + distance) % threads, near_half)) {
      const int first = near_half(*had).end;
      members_[thread].left = {job.job, static_cast<uint16_t>(first + 1), had->end};
      return first;
    }
  }
  return {};
}

/// Counts items of the share that holds `item`. Whoever completes a node of the tree goes on to its parent.
void ThreadPool::report(Items job, int item, int count) {
  int width = threads_for(job);
  int node = static_cast<int>((int64_t{item + 1} * width - 1) / job.end);
  if (!completes(members_[node].done, count, even_share(job.end, width, node).size())) return;
  for (Tally* level = tallies_.data(); width > kBranches; level += width) {
    node /= kBranches;
    if (!completes(level[node].done, 1, std::min(kBranches, width - node * kBranches))) return;
    width = ceil_div(width, kBranches);
  }
  finished_.add(1);
}

}  // namespace baton::cpu

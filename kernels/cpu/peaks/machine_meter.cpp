#include "kernels/cpu/peaks/machine_meter.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <latch>
#include <thread>

#include "common/errors.h"
#include "common/futex.h"
#include "common/placement.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/path.h"
#include "kernels/cpu/weight_stream.h"
#include "kernels/reference/reference_device.h"
#include "kernels/workbench.h"

namespace baton::cpu {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLine = 64, kPiece = size_t{4} << 20, kSlack = size_t{64} << 10;

size_t choose_region_bytes(int threads) {
  // A server's cache is in pieces, of which the C library reports one.
  const int64_t cache = std::max<int64_t>(::sysconf(_SC_LEVEL3_CACHE_SIZE), int64_t{threads} << 22);
  const int64_t wanted = std::max<int64_t>(8 * cache, int64_t{512} << 20);
  const int64_t bytes = std::min(wanted, Host().available_memory() / 2);
  if (bytes < wanted / 4)
    reject("measuring the bandwidth takes {} MB of free memory; or give --bandwidth and --peak",
           wanted >> 21);
  return round_up<size_t>(bytes / threads, kPiece);
}

/// Loading one word brings in its whole line, and leaves the core the most room for loads in flight.
/// The streams' lengths are no power of two, so that they do not meet in the caches' sets or in a bank.
[[gnu::no_sanitize("address", "thread", "undefined")]] size_t read_piece(const std::byte* piece, int streams,
                                                                         int ahead) {
  const size_t length = kPiece / streams - 17 * kLine;
  for (const std::byte* first = piece; first < piece + length; first += kLine) {
    for (const std::byte* line = first; line < first + streams * length; line += length) {
      if (ahead != 0) __builtin_prefetch(line + ahead, 0, 2);
      *reinterpret_cast<const volatile uint64_t*>(line);
    }
  }
  return streams * length;
}

/// In plain order, behind the prefetches that the products use.
[[gnu::no_sanitize("address", "thread", "undefined")]] size_t read_behind_stream(const std::byte* piece) {
  constexpr size_t kTurn = WeightStream::kPages * kLine;
  const auto first = reinterpret_cast<uintptr_t>(piece);
  WeightStream stream(first, first + kPiece);
  stream.advance(WeightStream::kLead);
  for (size_t turn = 0; turn < kPiece; turn += kTurn) {
    stream.advance(kTurn);
    for (size_t i = turn; i < std::min(kPiece, turn + kTurn); i += kLine)
      *reinterpret_cast<const volatile uint64_t*>(piece + i);
  }
  return kPiece;
}

template <size_t kTrials>
double median_of(const std::function<double()>& trial) {
  std::array<double, kTrials> rates{};
  std::ranges::generate(rates, trial);
  std::ranges::sort(rates);
  return rates[kTrials / 2];
}

void on_each_thread(size_t count, const std::vector<int>& cores, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (size_t thread = 0; thread < count; ++thread) {
    threads.emplace_back([&, thread] {
      if (thread < cores.size()) keep_to({&cores[thread], 1});
      work(static_cast<int>(thread));
    });
  }
}

}  // namespace

MachineMeter::MachineMeter(std::string_view path, int threads, std::vector<int> cores)
    : loops_(dot_loops(path)),
      cores_(std::move(cores)),
      regions_(threads),
      region_bytes_(choose_region_bytes(threads)) {
  // Asking also gets this process leave to use the tile registers.
  if (std::ranges::count(available_paths(), path, &Path::name) == 0)
    reject("this machine does not run the {} path", path);
  // A new thread may share its parent's core for longer than a trial lasts.
  if (const std::vector<int> all = allowed_cpus(); cores_.empty() && std::ssize(all) == threads) cores_ = all;
  for (Region& region : regions_)
    region.memory = ReferenceDevice().allocate(region_bytes_ + kSlack, Commit::kNow);
  // Pages lie near the core that first writes them.
  on_each_thread(threads, cores_, [&](int thread) {
    std::memset(regions_[thread].memory.get(), 0x5A, region_bytes_ + kSlack);
  });

  std::vector<std::pair<double, Reading>> tried{{0, {.streams = 0}}};
  for (const int streams : {1, 2, 4, 8, 16}) {
    for (const int ahead : {0, 8192 / streams}) tried.push_back({0, {streams, ahead}});
  }
  for (int turn = 0; turn < 3; ++turn) {
    for (auto& [total, reading] : tried) total += read_rate(reading);
  }
  best_ = std::ranges::max(tried, {}, &std::pair<double, Reading>::first).second;
}

Peaks MachineMeter::measure() {
  const auto peak = [this](const DotLoop& loop) {
    return loop.run == nullptr ? 0 : median_of<5>([&] { return dot_rate(loop); });
  };
  return {.bandwidth = median_of<9>([this] { return read_rate(best_); }),
          .float32 = peak(loops_.float32),
          .bfloat16 = peak(loops_.bfloat16),
          .int8 = peak(loops_.int8)};
}

double MachineMeter::rate(std::chrono::milliseconds time, const std::function<double(int)>& piece) const {
  struct Share {
    Clock::time_point start, end;
    double done = 0;
  };
  std::vector<Share> shares(regions_.size());
  std::latch ready(std::ssize(shares));
  on_each_thread(shares.size(), cores_, [&](int thread) {
    piece(thread);  // wakes the units, and has the kernel make room for their registers
    ready.count_down();
    while (!ready.try_wait()) std::this_thread::yield();
    Share share{.start = Clock::now()};
    do {
      share.done += piece(thread);
      share.end = Clock::now();
    } while (share.end < share.start + time);
    shares[thread] = share;
  });
  double done = 0;
  for (const Share& share : shares) done += share.done;
  const std::chrono::duration<double> span =
      std::ranges::max(shares, {}, &Share::end).end - std::ranges::min(shares, {}, &Share::start).start;
  return done / span.count();
}

double MachineMeter::read_rate(Reading reading) {
  return rate(12ms, [&](int thread) {
    Region& region = regions_[thread];
    region.next = (region.next + kPiece) % region_bytes_;
    const std::byte* piece = region.memory.get() + region.next;
    return static_cast<double>(reading.streams == 0 ? read_behind_stream(piece)
                                                    : read_piece(piece, reading.streams, reading.ahead));
  });
}

double MachineMeter::dot_rate(const DotLoop& loop) const {
  constexpr int64_t kTurns = 2000;
  // Read as float32 or as int8, these bytes are ordinary numbers too.
  static const std::vector<std::byte> operands =
      encode_values(seeded_values(1, DotLoop::kOperandBytes / 2), DType::kBFloat16);
  return rate(6ms, [&](int) {
    loop.run(kTurns, operands.data());
    return kTurns * loop.operations;
  });
}

}  // namespace baton::cpu

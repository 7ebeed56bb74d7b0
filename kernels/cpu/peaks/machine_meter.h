// Measures what this machine's cores can read and compute at best: the limits of any kernel.
#pragma once

#include <chrono>
#include <functional>
#include <string_view>
#include <vector>

#include "kernels/cpu/peaks/dot_loops.h"
#include "kernels/device.h"

namespace baton::cpu {

/// In bytes or operations a second, of all threads together. 0 where the path has no such instruction.
struct Peaks {
  double bandwidth = 0;
  double float32 = 0, bfloat16 = 0, int8 = 0;
};

class MachineMeter {
 public:
  /// `cores` has one for each thread, or none to leave them to the scheduler. Takes memory several times the
  /// size of the largest cache, and tries which way of reading it is the fastest. Throws InputError if this
  /// machine does not run `path`, or lacks the memory.
  MachineMeter(std::string_view path, int threads, std::vector<int> cores);

  const DotLoops& loops() const { return loops_; }
  /// Each figure is the median of several trials. It takes about a fifth of a second.
  Peaks measure();

 private:
  /// A thread goes through so many places at once, and asks for each line so many bytes ahead, if at all.
  /// With no streams it reads behind a WeightStream.
  struct Reading {
    int streams = 1, ahead = 0;
  };
  struct alignas(64) Region {
    Buffer memory;
    size_t next = 0;  // reading goes round and round, so it always comes to what has been out of use longest
  };

  /// All threads call `piece(thread)`, which returns how much it did, again and again for that long.
  double rate(std::chrono::milliseconds time, const std::function<double(int)>& piece) const;
  double read_rate(Reading reading);
  double dot_rate(const DotLoop& loop) const;

  DotLoops loops_;
  std::vector<int> cores_;
  std::vector<Region> regions_;  // by thread
  size_t region_bytes_;
  Reading best_;
};

}  // namespace baton::cpu

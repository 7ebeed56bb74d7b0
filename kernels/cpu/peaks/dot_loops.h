// Loops that do nothing but the products of one instruction set, to find how fast a core can do them.
#pragma once

#include <cstdint>
#include <string_view>

namespace baton::cpu {

/// Keeps enough independent sums in registers to hide the instruction's latency.
struct DotLoop {
  std::string_view instruction;  // empty: the path has none for this type
  double operations = 0;         // in one turn; a multiply and an add are two
  /// `turns` is positive. `operands` are kOperandBytes of numbers that are not zero, since zeros take less
  /// power, and let a core run faster than it can on real weights.
  void (*run)(int64_t turns, const void* operands) = nullptr;

  static constexpr int kOperandBytes = 4096;
};

struct DotLoops {
  DotLoop float32, bfloat16, int8;
};

/// The best that the processors of `path` can do. This machine must run that path. All are absent for a path
/// with no known vectors.
DotLoops dot_loops(std::string_view path);

}  // namespace baton::cpu

// A path is the arithmetic of every kernel for one kind of processor: a table of functions from each family.
// A function does one piece of an operation on one thread; the family's own code cuts it into such pieces.
#pragma once

#include <string_view>

namespace baton::cpu {

struct AttentionKernels;
struct DenseKernels;
struct GroupedKernels;
struct IntegerKernels;
struct RowKernels;

struct Path {
  std::string_view name;
  double flops_per_core;
  const DenseKernels* dense;
  const AttentionKernels* attention;
  const RowKernels* rows;
  const IntegerKernels* integer;
  const GroupedKernels* grouped;
};

/// Runs on every machine.
extern const Path kPortablePath;

}  // namespace baton::cpu

/// Declares the tables that the build makes for one instruction set, in namespace baton::cpu.
#define BATON_DECLARE_KERNELS(isa)          \
  namespace isa {                           \
  extern const DenseKernels kDense;         \
  extern const AttentionKernels kAttention; \
  extern const GroupedKernels kGrouped;     \
  extern const IntegerKernels kInteger;     \
  extern const RowKernels kRows;            \
  }

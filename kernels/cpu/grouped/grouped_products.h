// Matrices of grouped weights: packing them, and cutting their products into pieces for the threads.
#pragma once

#include <vector>

#include "kernels/cpu/grouped/kernels.h"
#include "kernels/cpu/integer/integer_products.h"

namespace baton::cpu {

/// Each function does what Device's of the same name says. A matrix with Grouping::coarse_inputs is handed on
/// to `integer`.
class GroupedProducts {
 public:
  GroupedProducts(const GroupedKernels& kernels, IntegerProducts& integer, ThreadPool& pool)
      : kernels_(kernels), integer_(integer), pool_(pool), streams_(pool) {}

  static size_t packed_bytes(const PackedMatrix& matrix);
  void pack(const PackRows& op) const;
  void run(const Matmul& op) { run(op, {0, op.weights.outputs}); }
  /// Only those outputs, which begin on a multiple of 32, and end on one or with the matrix.
  void run(const Matmul& op, Range outputs);

 private:
  struct alignas(grouped::kLineBytes) Line {
    float values[kLanes];
  };

  void multiply(const Matmul& op, Range outputs);

  const GroupedKernels& kernels_;
  IntegerProducts& integer_;
  ThreadPool& pool_;
  WeightStreams streams_;
  std::vector<Line> inputs_;
};

}  // namespace baton::cpu

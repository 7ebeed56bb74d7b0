// Matrices of integer weights: packing them, and cutting their products into pieces for the threads.
#pragma once

#include <vector>

#include "kernels/cpu/integer/input_buffer.h"
#include "kernels/cpu/integer/kernels.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/rows.h"

namespace baton::cpu {

/// Each function does what Device's of the same name says.
class IntegerProducts {
 public:
  IntegerProducts(const IntegerKernels& kernels, ThreadPool& pool)
      : kernels_(kernels), pool_(pool), streams_(pool), scratch_(pool.size()) {}

  static size_t packed_bytes(const PackedMatrix& matrix);
  void pack(const PackRows& op) const;
  void run(const Embed& op);
  void run(const Matmul& op) { run(op, {0, op.weights.outputs}); }
  /// Only those outputs, which begin on a multiple of 32, and end on one or with the matrix.
  void run(const Matmul& op, Range outputs);

 private:
  void multiply(const Matmul& op, Range outputs);
  void multiply_abreast(const Matmul& op, const integer::Inputs& x, Range pairs);
  std::byte* scratch(int thread, const PackedMatrix& matrix);

  const IntegerKernels& kernels_;
  ThreadPool& pool_;
  WeightStreams streams_;
  integer::InputBuffer inputs_;
  std::vector<std::vector<integer::Line>> scratch_;  // by thread
};

}  // namespace baton::cpu

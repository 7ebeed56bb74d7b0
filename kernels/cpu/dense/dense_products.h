// Matrices of floating-point weights: packing them, and cutting their products into pieces for the threads.
#pragma once

#include <vector>

#include "kernels/cpu/dense/kernels.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/rows.h"

namespace baton::cpu {

/// Each function does what Device's of the same name says.
class DenseProducts {
 public:
  DenseProducts(const DenseKernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  static size_t packed_bytes(const PackedMatrix& matrix);
  static void pack(const PackRows& op);
  void run(const Embed& op);
  void run(const Matmul& op);

 private:
  void multiply(const Matmul& op);
  Tensor rounded(const Tensor& x);

  const DenseKernels& kernels_;
  ThreadPool& pool_;
  std::vector<BFloat16> rounded_;
};

}  // namespace baton::cpu

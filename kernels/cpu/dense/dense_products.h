// Matrices of floating-point weights: cutting their products into pieces for the threads.
#pragma once

#include <unordered_map>
#include <vector>

#include "kernels/cpu/dense/dense_weights.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/rows.h"

namespace baton::cpu {

/// Each function does what Device's of the same name says.
class DenseProducts {
 public:
  DenseProducts(const DenseKernels& kernels, ThreadPool& pool)
      : kernels_(kernels), pool_(pool), weights_(kernels), restored_(pool.size()) {}

  size_t packed_bytes(const PackedMatrix& matrix) const { return weights_.packed_bytes(matrix); }
  void pack(const PackRows& op) { weights_.pack(op); }
  Buffer watch(Buffer memory, size_t bytes) const { return weights_.watch(std::move(memory), bytes); }
  void run(const Embed& op);
  void run(const Matmul& op);
  /// Only those outputs, which begin on a multiple of 32. Requires that there is no bias.
  void run(Matmul op, Range outputs);

 private:
  /// Working memory that starts on a cache line, and only grows.
  class Scratch {
   public:
    BFloat16* reserve(size_t elements);

   private:
    struct alignas(kLine) Line {
      BFloat16 elements[kDepth];
    };
    std::vector<Line> lines_;
  };

  void multiply_in_vectors(const Matmul& op);
  int piece_unit(const PackedMatrix& matrix, int rows) const;
  PackedMatrix successor_of(const PackedMatrix& matrix);
  void prefetch_when_idle(const PackedMatrix& matrix, int rows, int thread);
  void multiply_in_tiles(const Matmul& op, Range steps);
  Tensor rounded(const Tensor& x);

  const DenseKernels& kernels_;
  ThreadPool& pool_;
  DenseWeights weights_;
  Scratch rounded_;
  std::vector<Scratch> restored_;  // by thread
  std::unordered_map<const std::byte*, PackedMatrix> successors_;
  const std::byte* latest_ = nullptr;
};

}  // namespace baton::cpu

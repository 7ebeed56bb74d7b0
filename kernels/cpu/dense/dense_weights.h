// Puts floating-point matrices into panels, and reads their rows back.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "kernels/cpu/dense/kernels.h"
#include "kernels/device.h"

namespace baton::cpu {

/// Any number of threads may use it at once. It owns what panels spill, so it must outlive their use.
class DenseWeights {
 public:
  /// The environment variable BATON_CPU_WEIGHT_BITS, 12 or 16, overrules what the kernels prefer. Throws
  /// InputError for another value.
  explicit DenseWeights(const DenseKernels& kernels);

  Panels panels(const PackedMatrix& matrix) const {
    return {matrix, compact_ && matrix.dtype == DType::kBFloat16 && matrix.inputs <= kMaxCompactInputs,
            kernels_.interleaves};
  }

  /// For a matrix that has memory, this includes what its panels have spilled.
  size_t packed_bytes(const PackedMatrix& matrix) const;
  void pack(const PackRows& op);
  /// The same memory. Its last owner also frees what panels in it have spilled, and may outlive this object.
  Buffer watch(Buffer memory, size_t bytes) const;
  void read_row(const PackedMatrix& matrix, int output, float* to) const;

 private:
  struct Spills {
    std::mutex mutex;
    std::map<const void*, std::vector<uint8_t>> by_header;
  };

  void store_compact(const BFloat16* plain, const Panels& panels, int panel);

  const DenseKernels& kernels_;
  bool compact_;
  std::mutex partial_mutex_;  // held while some rows of a compact panel are replaced
  std::shared_ptr<Spills> spills_ = std::make_shared<Spills>();
};

}  // namespace baton::cpu

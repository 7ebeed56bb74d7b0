// Where exchanged tensors lie when no memory is shared: on a GPU, or on the only rank.
#pragma once

#include "common/errors.h"
#include "kernels/device.h"

namespace baton {

/// Two places in the rank's own memory, used in turn, so that one tensor can be read while the next is
/// written. No peer writes to them: which one a graph has recorded is of no concern to the other ranks.
class StagingSlots {
 public:
  StagingSlots(Device& device, size_t tensor_bytes)
      : device_(device),
        slot_bytes_(round_up<size_t>(tensor_bytes, 256)),
        memory_(device.allocate(2 * slot_bytes_, Commit::kNow)) {}

  Tensor current(DType dtype, int rows, int cols) const {
    const size_t row_bytes = padded_row_bytes(dtype, cols);
    BATON_CHECK(rows * row_bytes <= slot_bytes_);
    const auto stride = static_cast<int64_t>(row_bytes / size_of(dtype));
    return {&device_, memory_.get() + (second_ ? slot_bytes_ : 0), dtype, rows, cols, stride};
  }

  void advance() { second_ = !second_; }

 private:
  Device& device_;
  size_t slot_bytes_;
  Buffer memory_;
  bool second_ = false;
};

}  // namespace baton

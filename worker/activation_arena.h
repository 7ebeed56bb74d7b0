// Memory for the tensors that pass between layers, planned once and then only reused.
#pragma once

#include <deque>
#include <memory>

#include "kernels/device.h"

namespace baton {

/// A tensor that holds its place in the arena for as long as it lives.
class Activation : public Tensor {
 public:
  Activation(const Tensor& tensor, bool* taken) : Tensor(tensor), taken_(taken) {}

 private:
  struct Release {
    void operator()(bool* taken) const { *taken = false; }
  };
  std::unique_ptr<bool, Release> taken_;
};

/// Each place has room for the largest step at one width. Until commit, take only notes the places that a
/// pass needs. Afterwards the same calls get the same addresses, whatever the number of rows.
class ActivationArena {
 public:
  ActivationArena(Device& device, DType dtype, int max_rows)
      : device_(device), dtype_(dtype), max_rows_(max_rows) {}

  Activation take(int rows, int cols) { return take(dtype_, rows, cols); }
  /// [rows * repeats, cols], where `repeats` is the same in every step.
  Activation take(DType dtype, int rows, int cols, int repeats = 1);
  /// Takes again the place of an earlier activation, which a replayed graph has filled.
  Activation retake(const Tensor& earlier);

  DType dtype() const { return dtype_; }
  bool planning() const { return !buffer_; }
  /// The most that the planned places can use.
  size_t peak_bytes() const { return bytes_; }
  /// Reserves the planned memory. Only the rows that steps use are ever touched.
  void commit() { buffer_ = device_.allocate(bytes_, Commit::kOnUse); }
  /// Frees that memory until the next commit.
  void release() { buffer_.reset(); }

 private:
  struct Place {
    DType dtype;
    int cols, repeats;
    size_t offset;
    bool taken;
  };

  Device& device_;
  DType dtype_;
  int max_rows_;
  std::deque<Place> places_;
  size_t bytes_ = 0;
  Buffer buffer_;
};

}  // namespace baton

// Reads the columns of a stored matrix as if they were rows.
#pragma once

#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/tensor.h"
#include "worker/loader/state_dict.h"

namespace baton {

/// A few columns lie in short runs all over the file. So each thread keeps the last wide band of columns that
/// it needed, which serves the calls that follow.
class TransposedReader {
 public:
  explicit TransposedReader(const StateDict& state) : state_(state) {}

  /// `matrix` is one of the state's tensors, of two dimensions, with 2 or 4 bytes to an element. Thread-safe.
  void read(const StoredTensor& matrix, Range columns, std::byte* out) const;

 private:
  struct Band {
    const StoredTensor* matrix = nullptr;
    Range columns;
    std::vector<std::byte> data;  // [the matrix's rows, columns.size()]
  };

  const Band& band_with(const StoredTensor& matrix, int column) const;

  const StateDict& state_;
  mutable std::mutex mutex_;  // guards the map; a band is its thread's alone
  mutable std::map<std::thread::id, Band> bands_;
};

}  // namespace baton

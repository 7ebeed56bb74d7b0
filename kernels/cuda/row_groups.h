// What turns one of our GEMMs into the product of many experts, in the same launch and with the same bits.
#pragma once

#include <algorithm>
#include <cstdint>

namespace baton::cuda {

/// Runs of a product's rows, each with a matrix of its own. Only the GPU knows where they start. A row in no
/// group is not written. By default all rows are one group.
struct RowGroups {
  int count = 1;
  int32_t* starts = nullptr;  // [count + 1]: group g has the rows [starts[g], starts[g + 1]), less `first`
  int first = 0;
  int64_t stride = 0;          // bytes from one group's matrix to the next
  int32_t* sources = nullptr;  // if given, the row of x that each row of the product reads

  // Guesses, which decide only the tile.
  int likely_used = 1, likely_size = INT32_MAX;

  constexpr int likely_rows(int rows) const { return std::min(rows, likely_size); }

  /// For the product's rows from `row` on.
  constexpr RowGroups from(int row) const {
    RowGroups rest = *this;
    rest.first += row;
    if (sources != nullptr) rest.sources += row;
    return rest;
  }
};

}  // namespace baton::cuda

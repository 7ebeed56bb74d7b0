// Arbitrary matrices in the grouped formats, for checks, tests and benchmarks.
#pragma once

#include <optional>
#include <vector>

#include "kernels/grouped.h"
#include "kernels/workbench.h"

namespace baton {

/// Has all codes and zeros that a format allows, and scales of both signs with which a product is about as
/// large as its inputs. An order repeats some inputs, omits others, and has columns of none.
struct SeededCodes {
  /// `shape` needs no memory.
  SeededCodes(uint64_t seed, const PackedMatrix& shape);

  /// Those outputs, or all, as a matrix on the bench's device.
  PackedMatrix on(Workbench& bench, std::optional<Range> outputs = {}) const;

  PackedMatrix shape;
  std::vector<int32_t> order;
  // Dense rows, those of the gate last.
  std::vector<uint8_t> codes, zeros;
  std::vector<float> scales;
};

}  // namespace baton

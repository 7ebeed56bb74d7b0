// Copies a checkpoint's tensors into a rank's parameters.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "worker/loader/state_dict.h"
#include "worker/parameters.h"

namespace baton {

/// What make_balance takes, for each integer matrix, by its address on the device.
using InputEnergies = std::map<const std::byte*, std::vector<double>>;

struct FillReport {
  /// The sum of a hash of each row that this rank is the first to hold. Summed again over the ranks, it is
  /// the same for any split.
  uint64_t digest = 0;
  int64_t bytes_read = 0;
  std::vector<std::string> unused;  // tensors of the checkpoint that fill no parameter
};

/// The tensor that fills a parameter. Throws InputError if it is absent, has another shape, or has neither a
/// float type nor a coding.
const StoredTensor& find_source(const Parameter& parameter, const StateDict& state);

/// Fills every parameter once, reading only its own rows, through a small buffer for each of `threads`.
/// Names, shapes and types are all checked before anything is written. Throws InputError naming the tensor.
FillReport fill_parameters(Parameters& parameters, const StateDict& state, int threads,
                           const std::function<void()>& progress, const InputEnergies& energies = {});

}  // namespace baton

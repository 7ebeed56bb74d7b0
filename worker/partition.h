// The one table that says which rank has which heads and rows. Loading and computing both follow it.
#pragma once

#include <vector>

#include "kernels/tensor.h"
#include "worker/model_spec.h"

namespace baton {

/// Every vector is indexed by rank. Every matrix is split by its outputs, so a rank's rows of a matrix are
/// also its columns of the product. Shares may be unequal, and all but the heads may be empty.
struct Partition {
  /// Requires 1 <= ranks <= spec.heads.
  Partition(const ModelSpec& spec, int ranks, bool may_sum = false, bool expert_parallel = false);

  std::vector<Range> heads;
  std::vector<Range> kv_heads;   // all that the rank's query heads read, so neighbours may overlap
  std::vector<Range> attention;  // the columns of its query heads
  std::vector<Range> hidden, intermediate, vocabulary;
  /// A rank holds whole experts, or else its rows of every expert.
  bool whole_experts = false;
  std::vector<Range> experts;
  std::vector<Range> expert_intermediate, shared_intermediate;
  /// The exception: each OutputProjection is split by its inputs, and the ranks add. That takes `may_sum`,
  /// several ranks, and inputs for each of them.
  bool summed = false;
};

}  // namespace baton

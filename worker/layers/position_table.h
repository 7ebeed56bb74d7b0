// Learned positions.
#pragma once

#include "kernels/rows.h"
#include "worker/layers/linear.h"

namespace baton {

/// The table is small, so every rank holds all of it, and it is never quantised.
class PositionTable {
 public:
  explicit PositionTable(const Scope& scope)
      : table_(scope, scope.spec.hidden_size, false, {scope.whole(scope.spec.max_positions)}, {},
               MatrixUse::kExact) {}

  Activation operator()(ForwardPass& pass) const {
    Activation out = pass.scratch(pass.inputs().rows, table_.weights().inputs);
    pass.run(Embed{pass.inputs().positions, table_.weights(), 0, out});
    return out;
  }

 private:
  Linear table_;
};

}  // namespace baton

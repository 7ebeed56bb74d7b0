// The residual stream, and the norm that reads it. Every rank holds all of both.
#pragma once

#include <optional>
#include <utility>

#include "common/errors.h"
#include "kernels/rms_norm.h"
#include "kernels/rows.h"
#include "worker/model.h"

namespace baton {

/// An addition waits for the next norm, which does both in one pass.
class Residual {
 public:
  explicit Residual(Activation values) : values_(std::move(values)) {}

  void operator+=(const Tensor& delta) {
    BATON_CHECK(!pending_);
    pending_ = delta;
  }

  /// Drops the rows that the step has no use for.
  void keep_wanted_rows(ForwardPass& pass) {
    values_ = wanted_rows(pass, values_);
    if (pending_) pending_ = wanted_delta_.emplace(wanted_rows(pass, pending_));
  }

 private:
  friend class LayerNorm;
  friend class RmsNorm;

  static Activation wanted_rows(ForwardPass& pass, const Tensor& x) {
    Activation out = pass.scratch(pass.inputs().wanted.cols, x.cols);
    pass.run(GatherRows{x, pass.inputs().wanted, out});
    return out;
  }

  Activation values_;
  Tensor pending_;
  std::optional<Activation> wanted_delta_;
};

class RmsNorm {
 public:
  explicit RmsNorm(const Scope& scope)
      : weight_(&scope.parameters.vector({(scope / "weight").whole(scope.spec.hidden_size)})),
        epsilon_(scope.spec.norm_epsilon) {}

  Activation operator()(ForwardPass& pass, Residual& x) const {
    Activation out = pass.scratch(x.values_.rows, x.values_.cols);
    pass.run(AddRmsNorm{x.values_, std::exchange(x.pending_, {}), *weight_, epsilon_, out});
    return out;
  }

 private:
  const Tensor* weight_;
  float epsilon_;
};

}  // namespace baton

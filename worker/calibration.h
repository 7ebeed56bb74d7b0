// Finds which inputs of a model's matrices run large, so that quantisation can spend its bits on their
// weights.
#pragma once

#include <functional>

#include "comm/collectives.h"
#include "common/config.h"
#include "worker/model.h"

namespace baton {

/// Runs a short, fixed sequence of token ids through the model. Those inputs are much the same for any text,
/// so the ids are arbitrary. Every rank must call it. As the model's results do, the energies depend on the
/// numerics alone: not on the ranks, the threads or the size of a step.
InputEnergies measure_inputs(const ModelForCausalLM& model, Collectives& ranks, const Config& config,
                             const std::function<void()>& progress);

}  // namespace baton

// A checkpoint, as the model's layers expect it.
#pragma once

#include <memory>

#include "worker/loader/checkpoint_layout.h"
#include "worker/loader/state_dict.h"

namespace baton {

/// Renames, splits, transposes and reorders the tensors of `stored` as they are read. In any layout, experts
/// that are stacked in `experts.gate_up_proj` and `experts.down_proj` appear as `experts.N.gate_proj.weight`
/// and so on, and a `*_bias` of shape [1, n] as [n]. A tensor of no float type is never transposed, and its
/// rows are moved as they are, each `bytes / shape[0]` long. Throws InputError naming a tensor that cannot be
/// split, or two that clash.
std::unique_ptr<StateDict> view_checkpoint(std::shared_ptr<const StateDict> stored,
                                           const CheckpointLayout& layout);

}  // namespace baton

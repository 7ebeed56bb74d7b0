// What the layers of a model see of one step: its inputs, the cache, working memory and the other ranks.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "comm/collectives.h"
#include "kernels/kv_cache.h"
#include "worker/activation_arena.h"
#include "worker/step_profile.h"

namespace baton {

/// A step's rows, on the device. The kernels' headers give the formats.
struct BatchInputs {
  int rows = 0;
  Tensor tokens, slots, rotations;
  Tensor positions;  // int32 [1, rows], for a model with learned positions
  Tensor spans, block_tables;
  Tensor wanted;   // int32 [1, any]: the rows whose hidden states leave the model
  Tensor sampled;  // int32 [any, 1]: the sampler leaves each wanted row's token here, for the next step
};

/// A tensor of which this rank has written only its own part. Only join_ranks can read it, so a forgotten
/// exchange does not compile.
class [[nodiscard]] Shard {
 public:
  /// This rank's columns, or all of them where the split is by rows.
  const Tensor& own() const { return own_; }

 private:
  friend class ForwardPass;
  Shard(const Tensor& whole, const Tensor& own, Split split) : whole_(whole), own_(own), split_(split) {}

  Tensor whole_, own_;
  Split split_;
};

/// While the arena is planning, a pass goes through the model without computing or exchanging anything.
class ForwardPass {
 public:
  ForwardPass(Device& device, Collectives& ranks, ActivationArena& arena, const BatchInputs& inputs,
              std::span<const KvLayer> cache, std::function<void()> progress,
              std::function<void(int layer)> stored = {})
      : device_(device),
        ranks_(ranks),
        arena_(arena),
        inputs_(inputs),
        cache_(cache),
        progress_(std::move(progress)),
        stored_(std::move(stored)) {}

  const BatchInputs& inputs() const { return inputs_; }
  const KvLayer& cache(int layer) const { return cache_[layer]; }
  const Collectives& ranks() const { return ranks_; }
  DType activation_type() const { return arena_.dtype(); }

  /// From now on `profile`, unless it is null, times the operations and exchanges.
  void report_to(StepProfile* profile) { profile_ = profile; }

  /// From now on `watcher` sees each product before it runs.
  void watch_products(std::function<void(const Matmul&)> watcher) { watcher_ = std::move(watcher); }
  void watch_experts(std::function<void(const ExpertMatmul&)> watcher) {
    expert_watcher_ = std::move(watcher);
  }

  template <class Operation>
  void run(const Operation& op) {
    if constexpr (std::is_same_v<Operation, Matmul>) {
      if (watcher_) watcher_(op);
    } else if constexpr (std::is_same_v<Operation, ExpertMatmul>) {
      if (expert_watcher_) expert_watcher_(op);
    }
    if (profile_ != nullptr) profile_->prepared();
    if (!arena_.planning()) device_.run(op);
    if (profile_ != nullptr) profile_->ran(op);
  }

  /// The work so far has written all that this pass will write to that layer of the cache.
  void cache_stored(int layer) const {
    if (stored_) stored_(layer);
  }

  Activation scratch(int rows, int cols) { return arena_.take(rows, cols); }
  /// See ActivationArena::take.
  Activation scratch(DType dtype, int rows, int cols, int repeats = 1) {
    return arena_.take(dtype, rows, cols, repeats);
  }

  /// A place for this rank's part of a tensor. It must be joined before another is asked for.
  Shard shard(DType dtype, int rows, int cols, Split split) {
    const Tensor whole = ranks_.stage(device_, dtype, rows, cols, split);
    return {whole, split.columns.empty() ? whole : whole.slice_cols(split.columns[ranks_.rank()]), split};
  }

  /// The whole tensor, to be read before the next join.
  Tensor join_ranks(const Shard& shard) {
    if (!arena_.planning()) ranks_.all_gather(shard.whole_, shard.split_);
    if (progress_) progress_();
    if (profile_ != nullptr) profile_->exchanged();
    return shard.whole_;
  }

 private:
  Device& device_;
  Collectives& ranks_;
  ActivationArena& arena_;
  const BatchInputs& inputs_;
  std::span<const KvLayer> cache_;
  std::function<void()> progress_;
  std::function<void(int layer)> stored_;
  std::function<void(const Matmul&)> watcher_;
  std::function<void(const ExpertMatmul&)> expert_watcher_;
  StepProfile* profile_ = nullptr;
};

}  // namespace baton

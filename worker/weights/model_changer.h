// Carries out one rank's part of each WeightOrder. New weights go through the loader of a fresh start, into a
// model of their own, so they have a fresh server's bits and never touch the ones that serve.
#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "worker/model.h"
#include "worker/model_runner_base.h"
#include "worker/weights/side_job.h"

namespace baton {

/// The runner, as far as a change of weights concerns it. Only `numerics` is called from other threads.
class ModelHolder {
 public:
  virtual ~ModelHolder() = default;

  /// RunnerProfile::numerics, were that model serving.
  virtual std::string numerics(const ModelForCausalLM& model) const = 0;
  /// Forgets all that refers to the old model's memory, and returns it. Either may be null.
  virtual std::unique_ptr<ModelForCausalLM> exchange_model(std::unique_ptr<ModelForCausalLM> model) = 0;
  /// The KV pool, the swap space and the activations. Each does nothing if that is so already.
  virtual void drop_cache() = 0;
  virtual void restore_cache(const std::function<void()>& progress) = 0;
};

class ModelChanger {
 public:
  /// All of these must outlive it, but `first`: the model whose types and shapes all later ones must have.
  ModelChanger(ModelHolder& holder, const RunnerSetup& setup, Collectives& ranks,
               const ModelForCausalLM& first);

  void execute(const WeightOrder& order, const ReportWeights& report);
  /// Hold it during a step. A GPU has one stream, which a load in the background uses too.
  FairMutex& device_lock() { return device_lock_; }

 private:
  void stage(const WeightOrder& order, const ReportWeights& report);
  void switch_over(const WeightOrder& order, const ReportWeights& report);
  void fetch(const WeightOrder& order, const ReportWeights& report);
  WeightReport restore_cache(const ReportWeights& report);
  void drop_weights();

  /// These two are on the job's thread. With no `room`, only the device can say that there is none.
  std::unique_ptr<ModelForCausalLM> load(SideJob& job, const CheckpointCopy& checkpoint, int threads,
                                         std::optional<int64_t> room);
  void admit(SideJob& job, ModelForCausalLM& model, const std::string& origin, std::optional<int64_t> room);
  WeightReport describe(const ModelForCausalLM& model) const;

  ModelHolder& holder_;
  const RunnerSetup& setup_;
  Collectives& ranks_;
  Device& device_;
  const bool on_gpu_;
  const DType dtype_;
  const std::string numerics_;
  const Clock::duration pulse_;
  FairMutex device_lock_;
  std::unique_ptr<ModelForCausalLM> staged_;  // a job may write it; read it only once `job_` has gone
  CheckpointCopy staged_from_;
  std::jthread disposal_;
  std::optional<SideJob> job_;
};

}  // namespace baton

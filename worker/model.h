// What every architecture derives from, and what its layers are built with.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/kv_cache.h"
#include "worker/forward_pass.h"
#include "worker/loader/fill_parameters.h"
#include "worker/model_spec.h"
#include "worker/parameters.h"
#include "worker/partition.h"

namespace baton {

/// Which share of a model to build, and where.
struct Placement {
  Device* device = nullptr;
  DType dtype = DType::kFloat32;  // of the weights and the cache
  int rank = 0, ranks = 1;
  bool summed = false;  // see Partition
  Quantization quantization = Quantization::kNone;
  bool expert_parallel = false;
};

/// A place in the checkpoint's tree of names, with all that a layer needs to declare itself there.
struct Scope {
  const ModelSpec& spec;
  const Partition& partition;
  int rank;
  Parameters& parameters;
  std::vector<KvLayer>& cache_layers;
  std::vector<std::vector<Range>>& cache_heads;
  std::string path;

  Scope operator/(std::string_view name) const {
    Scope inner = *this;
    (inner.path += path.empty() ? "" : ".") += name;
    return inner;
  }

  /// This rank's rows of the tensor here, which `shares` cover in units of `unit` rows.
  Slice share(const std::vector<Range>& shares, int unit = 1) const {
    return {path, shares.back().end * unit, shares[rank] * unit, rank == 0 ? 0 : shares[rank - 1].end * unit};
  }
  /// All of a tensor that every rank holds.
  Slice whole(int rows) const { return {path, rows, {0, rows}, rank == 0 ? 0 : rows}; }
};

/// One rank's share of a model. A constructor only declares parameters; set_state_dict fills them.
class ModelForCausalLM {
 public:
  ModelForCausalLM(ModelSpec spec, const Placement& placement)
      : spec_(std::move(spec)),
        partition_(spec_, placement.ranks, placement.summed, placement.expert_parallel),
        rank_(placement.rank),
        parameters_(*placement.device, placement.dtype, placement.quantization) {}
  ModelForCausalLM(const ModelForCausalLM&) = delete;
  ModelForCausalLM& operator=(const ModelForCausalLM&) = delete;
  virtual ~ModelForCausalLM() = default;

  std::string_view name() const { return spec_.architecture; }

  /// The hidden states, after the final norm, of the rows that the pass wants.
  virtual Activation forward(ForwardPass& pass) const = 0;
  /// This rank's columns of the float32 logits for some of those rows.
  virtual Shard compute_logits(ForwardPass& pass, const Tensor& hidden) const = 0;

  /// set_state_dict does this if need be. With it done, any thread may call that.
  void allocate_weights() { parameters_.allocate(); }
  /// May be called again, with other weights of the same shapes. See fill_parameters.
  FillReport set_state_dict(const StateDict& state, int threads = 1,
                            const std::function<void()>& progress = {}, const InputEnergies& energies = {}) {
    FillReport report = fill_parameters(parameters_, state, threads, progress, energies);
    digest_ = report.digest;
    return report;
  }

  const ModelSpec& spec() const { return spec_; }
  const Parameters& parameters() const { return parameters_; }
  Parameters& parameters() { return parameters_; }
  /// The shape of each cache layer; block counts and memory are the runner's to add.
  const std::vector<KvLayer>& cache_layers() const { return cache_layers_; }
  /// For each cache layer, the heads that each rank holds.
  const std::vector<std::vector<Range>>& cache_heads() const { return cache_heads_; }
  uint64_t weights_digest() const { return digest_; }

 protected:
  Scope root() { return {spec_, partition_, rank_, parameters_, cache_layers_, cache_heads_, {}}; }

 private:
  ModelSpec spec_;
  Partition partition_;
  int rank_;
  Parameters parameters_;
  std::vector<KvLayer> cache_layers_;
  std::vector<std::vector<Range>> cache_heads_;
  uint64_t digest_ = 0;
};

}  // namespace baton

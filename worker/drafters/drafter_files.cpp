#include "worker/drafters/drafter_files.h"

#include "common/errors.h"
#include "worker/loader/hub.h"
#include "worker/registry.h"
#include "worker/weight_counts.h"

namespace baton {
namespace {

ModelSpec head_spec(const Config& config, ModelSpec spec) {
  if (!spec.architecture.starts_with("Ernie4_5")) {
    reject("--speculative-config has the method mtp, which needs ERNIE 4.5's head, and the model is a {}",
           spec.architecture);
  }
  if (config.load.dynamic && config.speculative.model.empty()) {
    reject(
        "with --dynamic-load-weight the model's files may change, so --speculative-config needs a model for "
        "the method mtp: a folder that holds the head");
  }
  spec.architecture = "Ernie4_5_MTPForCausalLM";
  spec.layers = 1;
  spec.windows = {0};
  spec.experts = {};
  spec.layout.skipped = {".layers.", "embed_tokens.", "lm_head.", ".norm."};
  if (!spec.layout.transposed.empty()) spec.layout.transposed = {"model.mtp_"};
  return spec;
}

/// The weights that one row is multiplied by.
double active_weights(const ModelSpec& spec) {
  return layer_weights(spec, spec.experts.per_token) + 1.0 * spec.hidden_size * spec.vocab_size;
}

}  // namespace

std::filesystem::path fetch_drafter(const Config& config, const std::function<bool()>& cancelled) {
  try {
    return fetch_model({.name = config.speculative.model,
                        .revision = config.speculative.revision,
                        .cache_dir = config.load.download_dir,
                        .weights = config.load.load_format != "dummy",
                        .config = true,
                        .cancelled = cancelled});
  } catch (const InputError& error) {
    reject("the model of --speculative-config: {}", error.what());
  }
}

ModelSpec drafter_spec(const Config& config, const ModelSpec& target) {
  if (config.speculative.method == "mtp") return head_spec(config, target);
  const std::string& name = config.speculative.model;
  ModelSpec spec = read_model_spec(fetch_drafter(config));
  if (spec.headless) reject("the draft model {} has no output head", name);
  if (spec.heads < config.parallel.tensor_parallel_size) {
    reject("the draft model {} has {} attention heads, too few for --tensor-parallel-size {}", name,
           spec.heads, config.parallel.tensor_parallel_size);
  }
  return spec;
}

double drafter_size(const Config& config, const ModelSpec& target) {
  const bool lighter = config.speculative.quantization != "none" && config.quantization.method == "none";
  return active_weights(drafter_spec(config, target)) / active_weights(target) * (lighter ? 0.6 : 1);
}

}  // namespace baton

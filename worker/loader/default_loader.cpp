// Checkpoints from a folder or from the hub, with their safetensors or with random weights.
#include <algorithm>
#include <set>

#include "common/errors.h"
#include "common/futex.h"
#include "common/log.h"
#include "worker/calibration.h"
#include "worker/loader/checkpoint_view.h"
#include "worker/loader/held_formats.h"
#include "worker/loader/hub.h"
#include "worker/loader/model_loader.h"
#include "worker/loader/quantized/decode.h"
#include "worker/loader/random_weights.h"
#include "worker/loader/safetensors.h"
#include "worker/model.h"
#include "worker/registry.h"

namespace baton {
namespace {

// A type that holds every matrix of the model exactly. Vectors and routers are kept in float32.
DType stored_type(const Parameters& parameters, const StateDict& state) {
  std::set<DType> types;
  for (const Parameter& parameter : parameters.all()) {
    const StoredTensor& stored = find_source(parameter, state);
    if (parameter.matrix != nullptr && parameter.use != MatrixUse::kFloat32 && stored.dtype)
      types.insert(*stored.dtype);
  }
  return types.size() == 1 ? *types.begin() : DType::kFloat32;
}

DType choose_type(const std::string& flag, DType stored, const LoadTarget& target) {
  const DType wanted = float_type_named(flag).value_or(stored), held = target.device->weight_type(wanted);
  if (target.rank != 0 || held == stored || held == DType::kFloat32) return held;
  if (held == wanted) {
    log::warning("--dtype {} rounds the checkpoint's {} weights", flag, name_of(stored));
  } else {
    log::warning(
        "the checkpoint's {} weights are rounded to {}, which the GPU computes in; --device cpu keeps them",
        name_of(stored), name_of(held));
  }
  return held;
}

Quantization quantization_named(std::string_view method) {
  return method == "wint8"   ? Quantization::kWint8
         : method == "wint4" ? Quantization::kWint4
                             : Quantization::kNone;
}

// A tensor that nothing reads usually means that config.json and the weights do not belong together.
void warn_of_unused(std::vector<std::string> names, const ModelSpec& spec) {
  std::erase_if(names, [&](const std::string& name) {
    return name.ends_with("rotary_emb.inv_freq") || (spec.headless && name.starts_with("lm_head."));
  });
  if (names.empty()) return;
  log::warning(
      "the model that config.json describes has no use for {} of the checkpoint's tensors, such as {}",
      names.size(), names.front());
}

class DefaultModelLoader final : public ModelLoader {
 public:
  explicit DefaultModelLoader(Config config) : config_(std::move(config)) {}

  std::filesystem::path download_model(const std::function<bool()>& cancelled) override {
    return fetch_model({.name = config_.model.model,
                        .revision = config_.model.revision,
                        .cache_dir = config_.load.download_dir,
                        .weights = !random(),
                        .config = true,
                        .cancelled = cancelled});
  }

  void load_weights(ModelForCausalLM& model, const std::filesystem::path& folder,
                    const LoadTarget& target) override {
    fill(model, *open_weights(folder, model), target);
  }

  std::unique_ptr<ModelForCausalLM> load_model(const std::filesystem::path& folder,
                                               const LoadTarget& target) override {
    ModelSpec spec = read_model_spec_file(config_file(config_.load, folder));
    spec.headless |= config_.pooling.enabled();
    if (config_.parallel.expert_parallel && spec.experts.layers.empty())
      reject("--enable-expert-parallel needs a mixture of experts, and this {} has none", spec.architecture);
    return load_network(spec, ModelRegistry::find(spec.architecture).build, folder, target);
  }

  std::unique_ptr<ModelForCausalLM> load_network(const ModelSpec& spec, ModelRegistry::Build build,
                                                 const std::filesystem::path& folder,
                                                 const LoadTarget& target) override {
    const bool on_gpu = config_.device.device == "cuda", summed = on_gpu && !config_.device.exact;
    const auto declare = [&](DType dtype) {
      return build(spec, {target.device, dtype, target.rank, target.ranks, summed,
                          quantization_named(method(spec)), config_.parallel.expert_parallel});
    };
    // Only the model knows which tensors count, and declaring it allocates no weights.
    std::unique_ptr<ModelForCausalLM> model = declare(target.device->weight_type(DType::kFloat32));
    const std::unique_ptr<StateDict> state = open_weights(folder, *model);
    model = declare(choose_type(config_.model.dtype, stored_type(model->parameters(), *state), target));
    for (const std::string& warning : adopt_formats(model->parameters(), *state)) {
      if (target.rank == 0) log::warning("{}", warning);
    }
    if (const auto bytes = static_cast<int64_t>(model->parameters().bytes()); bytes > target.memory_budget) {
      reject(
          "not enough {}memory for the weights that {} describes: rank {} needs {} bytes, and {} are "
          "available{}",
          on_gpu ? "GPU " : "", (folder / "config.json").string(), target.rank, bytes,
          std::max<int64_t>(0, target.memory_budget),
          on_gpu ? "; see --gpu-memory-utilization and --tensor-parallel-size" : "");
    }
    if (empty()) return model;
    if (target.admit) target.admit(*model);
    if (random() && target.rank == 0) log::warning("the weights are random (--load-format dummy)");
    fill(*model, *state, target);
    return model;
  }

 private:
  std::string method(const ModelSpec& spec) const {
    return quantization_in_use(spec.quantization, config_.quantization.method);
  }
  bool empty() const { return config_.load.strategy == "meta"; }
  /// A model with no weights is declared as for random ones.
  bool random() const {
    return config_.load.copy.weights.empty() && (config_.load.load_format == "dummy" || empty());
  }

  std::unique_ptr<StateDict> open_files(const std::filesystem::path& folder) const {
    const CheckpointCopy& copy = config_.load.copy;
    return copy.weights.empty() ? open_safetensors(folder) : open_safetensors_file(copy.weights, copy.origin);
  }

  // Random weights are made in the type that they will be held in, so nothing has to be converted.
  std::unique_ptr<StateDict> open_weights(const std::filesystem::path& folder,
                                          const ModelForCausalLM& model) const {
    const ModelSpec& spec = model.spec();
    if (!random())
      return view_checkpoint(decode_quantized(open_files(folder), spec.quantization), spec.layout);
    const Parameters& parameters = model.parameters();
    const std::filesystem::path config = config_file(config_.load, folder);
    const std::optional<DType> flag = float_type_named(config_.model.dtype);
    // Real weights will follow an empty model, and those of a config that names no type are float32.
    const DType usual = empty() ? DType::kFloat32 : DType::kBFloat16;
    return make_random_weights(
        parameters, parameters.device().weight_type(flag ? *flag : read_declared_type(config, usual)),
        spec.quantization);
  }

  void fill(ModelForCausalLM& model, const StateDict& state, const LoadTarget& target) const {
    const auto start = Clock::now();
    const FillReport report = model.set_state_dict(state, target.threads, target.progress);
    const bool quantized = model.parameters().quantization() != Quantization::kNone;
    if (quantized) {
      // The first filling is good enough to show how to make a better one, and needs no more memory than
      // that.
      BATON_CHECK(target.collectives != nullptr);
      InputEnergies energies;
      target.on_device_thread(
          [&] { energies = measure_inputs(model, *target.collectives, config_, target.progress); });
      if (model.set_state_dict(state, target.threads, target.progress, energies).digest != report.digest)
        reject("{} changed while it was being quantised", state.origin());
    }
    if (target.rank == 0) warn_of_unused(report.unused, model.spec());
    log::info("loaded {} in {}: read {:.1f} MB in {:.2f} s, held in {:.1f} MB", model.name(),
              method(model.spec()) != "none" ? method(model.spec())
                                             : std::string(name_of(model.parameters().dtype())),
              report.bytes_read / 1e6, std::chrono::duration<double>(Clock::now() - start).count(),
              model.parameters().bytes() / 1e6);
  }

  Config config_;
};

}  // namespace

std::filesystem::path config_file(const LoadConfig& config, const std::filesystem::path& folder) {
  return config.copy.config.empty() ? folder / "config.json" : std::filesystem::path(config.copy.config);
}

std::unique_ptr<ModelLoader> make_model_loader(const Config& config) {
  return std::make_unique<DefaultModelLoader>(config);
}

}  // namespace baton

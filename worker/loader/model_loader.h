// From a model's name to a model with its weights in place.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "common/config.h"
#include "worker/registry.h"

namespace baton {

class Collectives;
class ModelForCausalLM;
class Device;

/// Where a model is to be loaded.
struct LoadTarget {
  Device* device = nullptr;
  int rank = 0, ranks = 1;
  int64_t memory_budget = 0;  // weights that need more are refused before any is read
  int threads = 1;
  std::function<void()> progress;      // called from any of the threads
  Collectives* collectives = nullptr;  // needed with --quantization, which runs the model
  /// For a load on a thread that does not drive the device. The first gets the model once its tensors have
  /// passed their checks, and allocates its weights or throws. The second runs what only that thread may.
  std::function<void(ModelForCausalLM&)> admit;
  std::function<void(const std::function<void()>&)> on_device_thread = [](const auto& task) { task(); };
};

class ModelLoader {
 public:
  virtual ~ModelLoader() = default;

  /// Makes the model's files local and returns their folder. The engine calls it once, before any worker
  /// starts. `cancelled` is as in ModelSource.
  virtual std::filesystem::path download_model(const std::function<bool()>& cancelled) = 0;

  /// Fills every parameter of `model` from the checkpoint in `folder`.
  virtual void load_weights(ModelForCausalLM& model, const std::filesystem::path& folder,
                            const LoadTarget& target) = 0;

  /// Builds one rank's share of the model in `folder`, and fills it, unless the strategy is meta.
  /// LoadConfig::copy stands in for the folder's files.
  virtual std::unique_ptr<ModelForCausalLM> load_model(const std::filesystem::path& folder,
                                                       const LoadTarget& target) = 0;
  /// The same for a network that no config.json describes, such as a part of the model in `folder`.
  virtual std::unique_ptr<ModelForCausalLM> load_network(const ModelSpec& spec, ModelRegistry::Build build,
                                                         const std::filesystem::path& folder,
                                                         const LoadTarget& target) = 0;
};

/// The config.json that a worker reads.
std::filesystem::path config_file(const LoadConfig& config, const std::filesystem::path& folder);

/// The loader for `config.load.load_format`.
std::unique_ptr<ModelLoader> make_model_loader(const Config& config);

}  // namespace baton

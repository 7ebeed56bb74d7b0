// The architectures that baton runs, by the name in config.json's `architectures[0]`.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "worker/model_spec.h"

namespace baton {

class ModelForCausalLM;
struct Placement;

class ModelRegistry {
 public:
  using Build = std::unique_ptr<ModelForCausalLM> (*)(const ModelSpec& spec, const Placement& placement);

  struct Entry {
    ModelSpec (*describe)(const Json& config);
    Build build;
  };

  /// Called by each model's own file, before main. Returns true.
  static bool add(std::string architecture, Entry entry);

  /// The class with an output head that a bare one, such as Qwen3Model, is the trunk of, if that is known.
  static std::optional<std::string> with_head(const std::string& architecture);

  /// Throws InputError listing the known architectures.
  static const Entry& find(const std::string& architecture);

 private:
  static std::map<std::string, Entry>& entries();
};

/// Reads `folder`/config.json. Throws InputError naming the file and the key.
ModelSpec read_model_spec(const std::filesystem::path& folder);
ModelSpec read_model_spec_file(const std::filesystem::path& file);

}  // namespace baton

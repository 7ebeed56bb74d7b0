#include "worker/registry.h"

#include "common/errors.h"

namespace baton {

std::map<std::string, ModelRegistry::Entry>& ModelRegistry::entries() {
  static std::map<std::string, Entry> entries;
  return entries;
}

bool ModelRegistry::add(std::string architecture, Entry entry) {
  BATON_CHECK(entries().emplace(std::move(architecture), entry).second);
  return true;
}

std::optional<std::string> ModelRegistry::with_head(const std::string& architecture) {
  constexpr std::string_view kBare = "Model";
  if (!architecture.ends_with(kBare)) return std::nullopt;
  for (const char* ending : {"ForCausalLM", "LMHeadModel"}) {
    std::string name = architecture.substr(0, architecture.size() - kBare.size()) + ending;
    if (entries().contains(name)) return name;
  }
  return std::nullopt;
}

const ModelRegistry::Entry& ModelRegistry::find(const std::string& architecture) {
  if (const auto found = entries().find(architecture); found != entries().end()) return found->second;
  std::string known;
  for (const auto& [name, entry] : entries()) known += (known.empty() ? "" : ", ") + name;
  reject("the architecture '{}' is not one that baton runs: {}", architecture, known);
}

ModelSpec read_model_spec(const std::filesystem::path& folder) {
  return read_model_spec_file(folder / "config.json");
}

ModelSpec read_model_spec_file(const std::filesystem::path& file) {
  const Json config = Json::parse_file(file);
  try {
    const Json& names = config["architectures"];
    if (!names.is_array() || names.as_array().empty()) reject("architectures must list the model's class");
    const std::string& named = names.as_array()[0].as_string("architectures[0]");
    const std::string architecture = ModelRegistry::with_head(named).value_or(named);
    ModelSpec spec = ModelRegistry::find(architecture).describe(config);
    if (spec.architecture.empty()) spec.architecture = architecture;
    spec.headless = architecture != named;
    return spec;
  } catch (const InputError& error) {
    reject("{}: {}", file.string(), error.what());
  }
}

}  // namespace baton

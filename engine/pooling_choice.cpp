#include "engine/pooling_choice.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/errors.h"
#include "common/log.h"
#include "engine/text/tokenizer/components.h"
#include "worker/loader/safetensors_index.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

struct TypeNames {
  PoolingType type;
  std::string_view flag, mode, older_mode;
};
constexpr TypeNames kTypes[] = {{PoolingType::kLast, "LAST", "lasttoken", "lasttoken"},
                                {PoolingType::kMean, "MEAN", "mean", "mean_tokens"},
                                {PoolingType::kCls, "CLS", "cls", "cls_token"}};

/// Gives `read` the file's JSON, and names the file in any error.
template <class Read>
auto read_file(const fs::path& file, const Read& read) {
  const Json json = Json::parse_file(file);
  return tok::reading(file.string(), [&] { return read(json); });
}

struct Modules {
  std::optional<fs::path> pooling;  // its config.json
  bool normalize = true;
  std::optional<std::string> lacking;  // the first that baton cannot run
};

Modules read_modules(const fs::path& folder) {
  if (!fs::exists(folder / "modules.json")) {
    const fs::path usual = folder / "1_Pooling/config.json";
    return {.pooling = fs::exists(usual) ? std::optional(usual) : std::nullopt};
  }
  return read_file(folder / "modules.json", [&](const Json& list) {
    Modules modules{.normalize = false};
    for (const Json& module : list.as_array("the file")) {
      const std::string& type = module["type"].as_string("a module's type");
      const std::string kind =
          type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
      if (kind == "Pooling") {
        const std::string& path = module["path"].as_string("the path of Pooling");
        if (!stays_inside_folder(path)) reject("{} lies outside the model's folder", Json(path).dump());
        modules.pooling = folder / path / "config.json";
      } else if (kind == "Normalize") {
        modules.normalize = true;
      } else if (kind != "Transformer" && !modules.lacking) {
        modules.lacking = type;
      }
    }
    return modules;
  });
}

/// Newer files name the modes in `pooling_mode`; older ones have a boolean for each.
std::vector<std::string> read_modes(const Json& config) {
  constexpr std::string_view kOlder = "pooling_mode_";
  std::vector<std::string> modes;
  if (const Json& named = config["pooling_mode"]; !named.is_null()) {
    for (const Json& mode : named.is_array() ? named.as_array() : Json::Array{named})
      modes.push_back(mode.as_string("pooling_mode"));
    return modes;
  }
  for (const auto& [key, value] : config.as_object("the file")) {
    if (key.starts_with(kOlder) && value.as_bool(key)) modes.push_back(key.substr(kOlder.size()));
  }
  return modes;
}

PoolingType read_type(const Json& config) {
  const std::vector<std::string> modes = read_modes(config);
  if (modes.empty()) return PoolingType::kMean;
  for (const TypeNames& names : kTypes) {
    if (modes.size() == 1 && (modes[0] == names.mode || modes[0] == names.older_mode)) return names.type;
  }
  reject(
      "it pools by {}; baton pools by one of lasttoken, mean and cls, which --override-pooler-config can "
      "choose",
      Json(fmt::format("{}", fmt::join(modes, " and "))).dump());
}

bool runs_pooling(const PoolingConfig& flags, const ModelSpec& spec, const Modules& modules) {
  const bool native = spec.headless || modules.pooling;
  if (flags.runner == "generate" && spec.headless) {
    reject("--runner generate needs an output head, and config.json's architecture is a model without one");
  }
  if (flags.enabled() && flags.convert == "none" && !native) {
    reject("--runner pooling with --convert none needs an embedding model, and {} only generates",
           spec.architecture);
  }
  return flags.runner == "auto" ? native || flags.convert == "embed" : flags.enabled();
}

// Such a model would run, and give other vectors than it was trained to.
void refuse_two_way_attention(const Json& config) {
  if (!tok::flag(config, "is_causal", true) || tok::flag(config, "use_bidirectional_attention"))
    reject("it asks for attention in both directions; in baton a token sees only those before it");
}

void read_text_settings(const Json& config, PoolingChoice& choice) {
  choice.lower_case = tok::flag(config, "do_lower_case");
  if (config["max_seq_length"].is_null()) return;
  const int64_t length = config["max_seq_length"].as_int("max_seq_length");
  if (length < 2) reject("max_seq_length must be at least 2, not {}", length);
  choice.max_length = static_cast<int>(std::min<int64_t>(length, 1 << 30));
}

Pooling read_pooling(const PoolingConfig& flags, const Modules& modules, const ModelSpec& spec) {
  Pooling pooling{.normalize = flags.normalize.value_or(modules.normalize), .dimensions = flags.dimensions};
  if (flags.type) {
    pooling.type = std::ranges::find(kTypes, *flags.type, &TypeNames::flag)->type;
  } else if (modules.pooling) {
    pooling.type = read_file(*modules.pooling, read_type);
  }
  if (pooling.dimensions > spec.hidden_size) {
    reject("--override-pooler-config asks for {} dimensions, and the model has {}", *pooling.dimensions,
           spec.hidden_size);
  }
  return pooling;
}

}  // namespace

PoolingChoice choose_pooling(const Config& config, const fs::path& folder, const ModelSpec& spec) {
  const PoolingConfig& flags = config.pooling;
  const Modules modules = flags.runner == "generate" ? Modules{} : read_modules(folder);
  if (!runs_pooling(flags, spec, modules)) {
    if (flags.type || flags.normalize || flags.dimensions)
      reject("--override-pooler-config is for a server that embeds; add --convert embed");
    return {};
  }
  if (config.splitwise.enabled()) {
    reject(
        "--splitwise-role {} parts prefill from decode, and an embedding has no decode; use mixed instances",
        config.splitwise.role);
  }
  if (modules.lacking) {
    reject("{}: the module {} is not one that baton runs: Transformer, Pooling, Normalize",
           (folder / "modules.json").string(), Json(*modules.lacking).dump());
  }
  read_file(folder / "config.json", refuse_two_way_attention);

  const Pooling pooling = read_pooling(flags, modules, spec);
  PoolingChoice choice{.pooling = pooling};
  if (const fs::path file = folder / "sentence_bert_config.json"; fs::exists(file))
    read_file(file, [&](const Json& settings) { read_text_settings(settings, choice); });
  log::info("serving embeddings of {} values: {} pooling, {}normalised",
            pooling.dimensions.value_or(spec.hidden_size),
            std::ranges::find(kTypes, pooling.type, &TypeNames::type)->flag, pooling.normalize ? "" : "not ");
  return choice;
}

}  // namespace baton

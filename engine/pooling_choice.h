// Whether a model generates or embeds, and how it pools: from the flags, and from sentence-transformers'
// files.
#pragma once

#include <filesystem>
#include <optional>

#include "common/config.h"
#include "engine/pooling.h"
#include "worker/model_spec.h"

namespace baton {

struct PoolingChoice {
  std::optional<Pooling> pooling;  // unset: the model generates
  std::optional<int> max_length;   // that the model was trained to embed
  bool lower_case = false;
};

/// Throws InputError naming the flag, or the file and the part of it that baton lacks.
PoolingChoice choose_pooling(const Config& config, const std::filesystem::path& folder,
                             const ModelSpec& spec);

}  // namespace baton

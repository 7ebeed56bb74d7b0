// What can be known of the workers' drafter before it is loaded.
#pragma once

#include <filesystem>
#include <functional>

#include "common/config.h"
#include "worker/model_spec.h"

namespace baton {

/// The folder of SpeculativeConfig::model, fetched if need be. Throws InputError.
std::filesystem::path fetch_drafter(const Config& config, const std::function<bool()>& cancelled = {});

/// A draft model's shape, or that of the MTP head of `target`. Throws InputError if it cannot draft for it.
ModelSpec drafter_spec(const Config& config, const ModelSpec& target);

/// See SpeculativeConfig::size.
double drafter_size(const Config& config, const ModelSpec& target);

}  // namespace baton

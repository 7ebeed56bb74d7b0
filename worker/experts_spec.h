// Reading the shape of a mixture of experts from config.json.
#pragma once

#include <initializer_list>
#include <string_view>

#include "worker/model_spec.h"

namespace baton {

/// The spellings of one key. The first has the default.
using Spellings = std::initializer_list<std::string_view>;

/// Reads the numbers of experts and their size; the rest is left to the architecture. Throws InputError.
ExpertsSpec parse_experts_spec(const Json& file, const ConfigKeys& config, Spellings count,
                               Spellings per_token);

}  // namespace baton

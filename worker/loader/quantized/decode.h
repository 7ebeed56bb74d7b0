// Checkpoints that come quantised. `config` is config.json's quantization_config, or null.
#pragma once

#include <memory>
#include <string>

#include "common/json.h"
#include "worker/loader/state_dict.h"

namespace baton {

/// Throws InputError naming a key and what is supported.
void check_quantization_config(const Json& config);

/// The method that the weights are held by: the checkpoint's own if it has one, else `flag`, which is
/// --quantization. Throws InputError if the flag names a method of checkpoints that is not this one's.
std::string quantization_in_use(const Json& config, const std::string& flag);

/// Shows each quantised layer as one tensor, `.weight`, with a StoredTensor::coding. Which layers those are
/// is decided by the tensors present. Throws InputError naming one that is missing or misshapen.
std::unique_ptr<StateDict> decode_quantized(std::unique_ptr<StateDict> stored, const Json& config);

/// For random weights: shows the matrices that `names` lists as random codes of the config's kind.
std::unique_ptr<StateDict> with_random_codes(std::unique_ptr<StateDict> floats, const Json& config,
                                             const std::vector<std::string>& names);

}  // namespace baton

// Weights for --load-format dummy.
#pragma once

#include <filesystem>
#include <memory>

#include "common/json.h"
#include "worker/loader/state_dict.h"
#include "worker/parameters.h"

namespace baton {

/// The type that a config.json gives its weights, if it gives one. Throws InputError.
DType read_declared_type(const std::filesystem::path& file, DType otherwise);

/// A whole tensor of `dtype` for each of `parameters`, made as it is read. A value depends only on the
/// tensor's name, shape and type and on its place there, so all ranks of any split see the same checkpoint.
/// Values are normally distributed, as real ones nearly are, and a product with a matrix keeps its input's
/// scale. With a `quantization` config, the layers' matrices are random codes of its kind.
std::unique_ptr<StateDict> make_random_weights(const Parameters& parameters, DType dtype,
                                               const Json& quantization = {});

}  // namespace baton

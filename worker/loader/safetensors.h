// Checkpoints in the safetensors format.
#pragma once

#include <filesystem>
#include <memory>

#include "worker/loader/state_dict.h"

namespace baton {

/// Opens the shards that model.safetensors.index.json names, or else model.safetensors, and checks their
/// headers. Data is read on demand and never mapped, so it does not count as this process's memory.
/// Throws InputError naming the file.
std::unique_ptr<StateDict> open_safetensors(const std::filesystem::path& folder);
/// The same for one file, which messages call `name`.
std::unique_ptr<StateDict> open_safetensors_file(const std::filesystem::path& file, const std::string& name);

}  // namespace baton

// Tells whether the hosts of a job hold the same files. It guards against accidents, not against forgery.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace baton::mpi {

/// Reads all of it. Throws InputError or std::system_error, naming the file.
std::string digest_file(const std::filesystem::path& path);

/// The name and digest of each file that a worker reads: config.json and, with `weights`, the safetensors.
std::vector<std::pair<std::string, std::string>> digest_checkpoint(const std::filesystem::path& folder,
                                                                   bool weights);

}  // namespace baton::mpi

#include "launch/mpi/file_digests.h"

#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cerrno>
#include <set>

#include "common/errors.h"
#include "common/files.h"
#include "worker/loader/safetensors.h"

namespace baton::mpi {

std::string digest_file(const std::filesystem::path& path) {
  const FileDescriptor file = open_file(path);
  std::vector<char> piece(size_t{256} << 10);
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  while (const ssize_t got = ::read(file.get(), piece.data(), piece.size())) {
    if (got < 0 && errno != EINTR) throw_errno("cannot read " + path.string());
    if (got > 0) XXH3_64bits_update(&state, piece.data(), got);
  }
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

std::vector<std::pair<std::string, std::string>> digest_checkpoint(const std::filesystem::path& folder,
                                                                   bool weights) {
  std::set<std::filesystem::path> paths{folder / "config.json"};
  if (weights) {
    const std::unique_ptr<StateDict> state = open_safetensors(folder);
    for (const StoredTensor& tensor : state->tensors()) paths.insert(tensor.origin);
  }
  std::vector<std::pair<std::string, std::string>> digests;
  digests.reserve(paths.size());
  for (const std::filesystem::path& path : paths) digests.emplace_back(path.filename(), digest_file(path));
  return digests;
}

}  // namespace baton::mpi

#include "engine/weights/kept_checkpoint.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <system_error>

#include "common/errors.h"
#include "common/host.h"
#include "common/memory_file.h"
#include "common/write_file.h"
#include "worker/loader/safetensors.h"
#include "worker/loader/safetensors_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSpareMemory = int64_t{256} << 20;
constexpr int64_t kCopyBytes = int64_t{1} << 20;
constexpr int64_t kMaxBytes = int64_t{1} << 50;

std::string path_of(const FileDescriptor& file) {
  return file ? fmt::format("/proc/{}/fd/{}", ::getpid(), file.get()) : "";
}

bool is_memory(const FileDescriptor& file) {
  struct statfs system{};
  return ::fstatfs(file.get(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

FileDescriptor create_disk_file(int64_t bytes) {
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): baton never sets any
  const fs::path folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  std::string name = folder / "baton-weights-XXXXXX";
  FileDescriptor file(::mkostemp(name.data(), O_CLOEXEC));
  int error = file ? 0 : errno;
  if (file) ::unlink(name.c_str());
  // Past this limit the process would get SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_greater(bytes, limit.rlim_cur))
    error = EFBIG;
  if (error == 0) error = ::posix_fallocate(file.get(), 0, bytes);
  if (error != 0) {
    reject("cannot keep {} bytes of weights in {} ($TMPDIR): {}", bytes, folder.string(),
           std::generic_category().message(error));
  }
  return file;
}

FileDescriptor create_file(int64_t bytes) {
  if (keep_in_memory(bytes, Host().available_memory())) return create_memory_file("baton-weights", bytes);
  return create_disk_file(bytes);
}

/// A safetensors file with a header, and room for the tensors.
struct Image {
  FileDescriptor file;
  std::vector<int64_t> positions;  // of each tensor
};

Image lay_out(std::span<const StoredTensor> tensors, FileDescriptor (*create)(int64_t)) {
  Image image;
  Json::Object entries;
  int64_t end = 0;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.bytes > kMaxBytes - end) reject("the tensors up to {} are too large", tensor.name);
    image.positions.push_back(std::exchange(end, end + tensor.bytes));
    entries.emplace_back(tensor.name,
                         Json::Object{{"dtype", tensor.type_name},
                                      {"shape", Json::Array(tensor.shape.begin(), tensor.shape.end())},
                                      {"data_offsets", Json::Array{image.positions.back(), end}}});
  }
  const std::string header = Json(std::move(entries)).dump();
  const uint64_t length = header.size();
  const auto start = static_cast<int64_t>(sizeof length + length);
  for (int64_t& position : image.positions) position += start;
  image.file = create(start + end);
  write_at(image.file, 0, std::as_bytes(std::span(&length, 1)));
  write_at(image.file, sizeof length, std::as_bytes(std::span(header)));
  return image;
}

FileDescriptor copy_of(const StateDict& state, FileDescriptor (*create)(int64_t),
                       const std::stop_token& stop) {
  Image image = lay_out(state.tensors(), create);
  std::vector<std::byte> buffer(kCopyBytes);
  for (size_t index = 0; const StoredTensor& tensor : state.tensors()) {
    const int64_t position = image.positions[index++];
    for (int64_t done = 0; done < tensor.bytes; done += kCopyBytes) {
      if (stop.stop_requested()) reject("the copying of {} was cancelled", state.origin());
      const std::span part(buffer.data(), std::min(kCopyBytes, tensor.bytes - done));
      state.read(tensor, done, part);
      write_at(image.file, position + done, part);
    }
  }
  return std::move(image.file);
}

std::map<std::string, fs::file_time_type> times_of_writing(const StateDict& state) {
  std::map<std::string, fs::file_time_type> times;
  std::error_code gone;  // which gives a time of its own
  for (const StoredTensor& tensor : state.tensors()) {
    if (!times.contains(tensor.origin)) times[tensor.origin] = fs::last_write_time(tensor.origin, gone);
  }
  return times;
}

/// Anything else, such as a device, is never opened.
FileDescriptor open_shared_memory(const fs::path& path) {
  const FileDescriptor place(::open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!place) reject("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  if (struct stat status{};
      ::fstat(place.get(), &status) != 0 || !S_ISREG(status.st_mode) || !is_memory(place))
    reject("{} is not shared memory", path.string());
  return open_file(path_of(place));
}

}  // namespace

bool keep_in_memory(int64_t bytes, int64_t available_memory) {
  return 2 * bytes + kSpareMemory <= available_memory;
}

KeptCheckpoint::KeptCheckpoint(const std::string& config, std::string origin)
    : config_(create_memory_file("baton-config", config.size())), origin_(std::move(origin)) {
  write_at(config_, 0, std::as_bytes(std::span(config)));
}

KeptCheckpoint KeptCheckpoint::at_start(const LoadConfig& config, const fs::path& folder,
                                        const std::stop_token& stop) {
  KeptCheckpoint kept(read_text_file(folder / "config.json"), folder);
  if (config.strategy != "meta" && config.load_format != "dummy") kept.copy_folder(folder, stop);
  return kept;
}

KeptCheckpoint KeptCheckpoint::of(const FolderSource& source, const KeptCheckpoint& present,
                                  const std::stop_token& stop) {
  std::error_code ignored;
  if (!fs::is_directory(source.path, ignored)) reject("{} is not a folder", source.path.string());
  const fs::path config = source.path / "config.json";
  const bool own_config = fs::is_regular_file(config, ignored);
  KeptCheckpoint kept(read_text_file(own_config ? config.string() : path_of(present.config_)), source.path);
  kept.copy_folder(source.path, stop);
  return kept;
}

void KeptCheckpoint::copy_folder(const fs::path& folder, const std::stop_token& stop) {
  const std::unique_ptr<StateDict> state = open_safetensors(folder);
  const auto before = times_of_writing(*state);
  weights_ = copy_of(*state, create_file, stop);
  if (times_of_writing(*state) != before) reject("{} changed while it was being read", state->origin());
  origin_ = state->origin();
  folder_ = folder;
}

KeptCheckpoint KeptCheckpoint::of(const SharedMemorySource& source, const KeptCheckpoint& present,
                                  const std::stop_token& stop) {
  KeptCheckpoint kept(read_text_file(path_of(present.config_)), "the shared memory");
  FileDescriptor memory = open_shared_memory(source.path);
  const std::unique_ptr<StateDict> state = open_safetensors_file(path_of(memory), kept.origin_);
  constexpr int kFinal = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW;
  const int seals = ::fcntl(memory.get(), F_GET_SEALS);
  kept.weights_ =
      seals >= 0 && (seals & kFinal) == kFinal ? std::move(memory) : copy_of(*state, create_file, stop);
  return kept;
}

KeptCheckpoint KeptCheckpoint::of(const GpuSource& source, const KeptCheckpoint& present,
                                  std::vector<GpuPiece>& pieces) {
  KeptCheckpoint kept(read_text_file(path_of(present.config_)), "the GPU memory");
  std::vector<StoredTensor> tensors;
  std::set<std::string_view> names;
  for (const GpuTensor& tensor : source.tensors) {
    if (!names.insert(tensor.name).second) reject("there are two tensors named {}", tensor.name);
    if (tensor.offset < 0 || tensor.offset > kMaxBytes || tensor.bytes < 0)
      reject("{} has the offset {} and {} bytes", tensor.name, tensor.offset, tensor.bytes);
    tensors.push_back(
        {.name = tensor.name, .type_name = tensor.dtype, .shape = tensor.shape, .bytes = tensor.bytes});
  }
  Image image = lay_out(tensors, create_file);
  const SafetensorsFile checked(path_of(image.file), kept.origin_);
  for (size_t index = 0; const GpuTensor& tensor : source.tensors)
    pieces.push_back({tensor.name, tensor.handle, tensor.offset, tensor.bytes, image.positions[index++]});
  kept.weights_ = std::move(image.file);
  return kept;
}

CheckpointCopy KeptCheckpoint::paths() const { return {path_of(config_), path_of(weights_), origin_}; }

void KeptCheckpoint::move_to_disk(const std::stop_token& stop) {
  if (!weights_ || !is_memory(weights_)) return;
  const FileDescriptor file =
      copy_of(*open_safetensors_file(path_of(weights_), origin_), create_disk_file, stop);
  if (::dup3(file.get(), weights_.get(), O_CLOEXEC) < 0) throw_errno("cannot move the weights to disk");
}

}  // namespace baton

#include "worker/loader/safetensors.h"

#include <algorithm>
#include <deque>

#include "common/errors.h"
#include "worker/loader/safetensors_file.h"
#include "worker/loader/safetensors_index.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Also true of a dangling link, which then gets an error of its own.
bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

[[noreturn]] void reject_folder_without_weights(const fs::path& folder) {
  const bool pickled =
      is_there(folder / "pytorch_model.bin") || is_there(folder / "pytorch_model.bin.index.json");
  reject("{} has neither {} nor {}{}", folder.string(), kSafetensorsFile, kSafetensorsIndexFile,
         pickled ? "; its pytorch_model.bin must be converted to safetensors" : "");
}

class Safetensors final : public StateDict {
 public:
  explicit Safetensors(const fs::path& folder) {
    if (is_there(folder / kSafetensorsIndexFile)) {
      open_shards(folder);
    } else if (is_there(folder / kSafetensorsFile)) {
      open_single_file(folder / kSafetensorsFile, folder / kSafetensorsFile);
    } else {
      reject_folder_without_weights(folder);
    }
    list_tensors();
  }
  Safetensors(const fs::path& file, const std::string& name) {
    open_single_file(file, name);
    list_tensors();
  }

  std::string origin() const override { return origin_; }
  std::span<const StoredTensor> tensors() const override { return tensors_; }

  void read(const StoredTensor& tensor, int64_t offset, std::span<std::byte> out) const override {
    const auto index = static_cast<size_t>(&tensor - tensors_.data());
    BATON_CHECK(index < tensors_.size() && offset >= 0 && std::ssize(out) <= tensor.bytes - offset);
    places_[index].file->read(places_[index].entry->position + offset, out);
  }

 private:
  using Entry = SafetensorsFile::Entry;
  struct Place {
    const SafetensorsFile* file;
    const Entry* entry;
  };

  void list_tensors() {
    std::ranges::sort(places_, {}, [](const Place& p) -> const std::string& { return p.entry->tensor.name; });
    for (const Place& place : places_) tensors_.push_back(place.entry->tensor);
  }

  void open_single_file(const fs::path& path, const std::string& name) {
    origin_ = name;
    const SafetensorsFile& file = files_.emplace_back(path, name);
    for (const Entry& entry : file.entries()) places_.push_back({&file, &entry});
  }

  void open_shards(const fs::path& folder) {
    origin_ = folder / kSafetensorsIndexFile;
    const auto name_of = [](const Entry& entry) -> const std::string& { return entry.tensor.name; };
    for (const auto& [shard, names] : read_safetensors_index(origin_)) {
      const SafetensorsFile& file = files_.emplace_back(folder / shard);
      for (const std::string& name : names) {
        const auto entry = std::ranges::lower_bound(file.entries(), name, {}, name_of);
        if (entry == file.entries().end() || entry->tensor.name != name) {
          reject("{} puts tensor {} in {}, which does not hold it", origin_, name, shard);
        }
        places_.push_back({&file, &*entry});
      }
    }
  }

  std::string origin_;
  std::deque<SafetensorsFile> files_;  // a deque, since places point into it
  std::vector<Place> places_;          // one for each of tensors_
  std::vector<StoredTensor> tensors_;
};

}  // namespace

std::unique_ptr<StateDict> open_safetensors(const fs::path& folder) {
  return std::make_unique<Safetensors>(folder);
}

std::unique_ptr<StateDict> open_safetensors_file(const fs::path& file, const std::string& name) {
  return std::make_unique<Safetensors>(file, name);
}

}  // namespace baton

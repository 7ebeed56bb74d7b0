#include "worker/loader/safetensors_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "common/errors.h"
#include "common/json.h"

namespace baton {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors data is used as it is stored");

using Entry = SafetensorsFile::Entry;

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

struct ElementType {
  std::string_view name;
  int bits;
  std::optional<DType> dtype;
};

constexpr ElementType kElementTypes[] = {{"F32", 32, DType::kFloat32},
                                         {"BF16", 16, DType::kBFloat16},
                                         {"F16", 16, DType::kFloat16},
                                         {"I32", 32, DType::kInt32},
                                         {"F64", 64},
                                         {"C64", 64},
                                         {"I64", 64},
                                         {"U64", 64},
                                         {"U32", 32},
                                         {"I16", 16},
                                         {"U16", 16},
                                         {"I8", 8},
                                         {"U8", 8},
                                         {"BOOL", 8},
                                         {"F8_E4M3", 8},
                                         {"F8_E5M2", 8},
                                         {"F8_E4M3FNUZ", 8},
                                         {"F8_E5M2FNUZ", 8},
                                         {"F8_E8M0", 8},
                                         {"F6_E2M3", 6},
                                         {"F6_E3M2", 6},
                                         {"F4", 4}};

const ElementType& element_type(const std::string& name) {
  const auto* type = std::ranges::find(kElementTypes, name, &ElementType::name);
  if (type == std::end(kElementTypes)) reject("its dtype {} is not one of the format's", Json(name).dump());
  return *type;
}

Entry parse_entry(const Json& json, int64_t data_position) {
  const ElementType& type = element_type(json["dtype"].as_string("dtype"));
  Entry entry{.tensor = {.type_name = std::string(type.name), .dtype = type.dtype}};
  int64_t bits = type.bits;
  for (const Json& item : json["shape"].as_array("shape")) {
    const int64_t extent = entry.tensor.shape.emplace_back(item.as_int("each extent of shape"));
    // An extent of 0 must not hide the others, which a reader may multiply among themselves.
    if (extent < 0 || __builtin_mul_overflow(bits, std::max<int64_t>(extent, 1), &bits)) {
      reject("its shape {} is impossible", json["shape"].dump());
    }
  }
  if (std::ranges::count(entry.tensor.shape, 0) > 0) bits = 0;
  const Json::Array& offsets = json["data_offsets"].as_array("data_offsets");
  if (offsets.size() != 2) reject("data_offsets must hold two numbers, not {}", offsets.size());
  const int64_t begin = offsets[0].as_int("data_offsets[0]"), end = offsets[1].as_int("data_offsets[1]");
  if (begin < 0 || end < begin || end > INT64_MAX - data_position) {
    reject("its data_offsets [{}, {}] are impossible", begin, end);
  }
  if (bits % 8 != 0 || bits / 8 != end - begin) {
    reject("{} of shape {} takes {} bytes, but its data_offsets span {}", type.name, json["shape"].dump(),
           bits / 8, end - begin);
  }
  entry.tensor.bytes = end - begin;
  entry.position = data_position + begin;
  return entry;
}

std::vector<Entry> parse_header(const std::string& header, const std::string& origin) {
  const Json json = Json::parse(header);
  std::vector<Entry> entries;
  for (const auto& [name, description] : json.as_object("the header")) {
    if (name == "__metadata__") continue;
    try {
      entries.push_back(parse_entry(description, kLengthBytes + std::ssize(header)));
    } catch (const InputError& error) {
      reject("tensor {}: {}", name, error.what());
    }
    entries.back().tensor.name = name;
    entries.back().tensor.origin = origin;
  }
  return entries;
}

// A name that the header gives twice also fails here: its first range is left as a gap.
void check_tiling(std::vector<Entry>& entries, int64_t position, int64_t file_size) {
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.position, e.tensor.bytes); });
  for (const Entry& entry : entries) {
    if (entry.position < position) reject("tensor {} overlaps the one before it", entry.tensor.name);
    if (entry.position > position) {
      reject("the {} bytes before tensor {} belong to no tensor", entry.position - position,
             entry.tensor.name);
    }
    position += entry.tensor.bytes;
  }
  if (position > file_size) reject("the file is truncated: it has {} bytes of {}", file_size, position);
  if (position < file_size) reject("its last {} bytes belong to no tensor", file_size - position);
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path, const std::string& name)
    : path_(name.empty() ? path.string() : name) {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {  // opening a pipe would block
    reject("{} is not a regular file", path_.string());
  }
  file_ = open_file(path);
  const std::string header = read_header(status.st_size);
  try {
    entries_ = parse_header(header, path_.string());
    check_tiling(entries_, kLengthBytes + std::ssize(header), status.st_size);
  } catch (const InputError& error) {
    reject("{}: {}", path_.string(), error.what());
  }
  std::ranges::sort(entries_, {}, [](const Entry& e) -> const std::string& { return e.tensor.name; });
}

std::string SafetensorsFile::read_header(int64_t file_size) const {
  const std::string name = path_.string();
  if (file_size < kLengthBytes) reject("{}: the file is truncated: it has only {} bytes", name, file_size);
  std::string start(std::min(file_size, std::ssize(kLfsPointerStart)), '\0');
  read(0, std::as_writable_bytes(std::span(start)));
  if (start == kLfsPointerStart) {
    reject("{} is a Git LFS pointer, not the weights: run `git lfs pull` in its folder", name);
  }
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kMaxHeaderBytes)
    reject("{} is not a safetensors file: it declares a header of {} bytes", name, length);
  if (std::cmp_greater(length, file_size - kLengthBytes)) {
    reject("{}: the file is truncated: it has {} bytes, and its header alone takes {}", name, file_size,
           length);
  }
  std::string header(length, '\0');
  read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

void SafetensorsFile::read(int64_t position, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t got = ::pread(file_.get(), out.data(), out.size(), position);
    if (got > 0) {
      position += got;
      out = out.subspan(got);
    } else if (got == 0) {
      reject("{}: the file was truncated while it was being read", path_.string());
    } else if (const int error = errno; error != EINTR) {
      reject("cannot read {}: {}", path_.string(), std::generic_category().message(error));
    }
  }
}

}  // namespace baton

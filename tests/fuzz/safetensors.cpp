// An input is an index, if it has a weight_map; a header, if it is another JSON object; or else a whole file.
#include "worker/loader/safetensors.h"

#include <algorithm>
#include <cstring>

#include "common/files.h"
#include "common/json.h"
#include "tests/fuzz/target.h"
#include "tests/support/paths.h"
#include "worker/loader/safetensors_index.h"

namespace baton::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostData = 1 << 16;
constexpr std::string_view kShard = R"({"a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]},
                                        "b":{"dtype":"F4","shape":[4],"data_offsets":[12,14]}})";

/// With as much data as the header asks for.
std::string file_of(std::string_view header, const Json& parsed) {
  int64_t data = 0;
  for (const auto& [name, entry] : parsed.as_object()) {
    if (!entry["data_offsets"].is_array()) continue;
    for (const Json& offset : entry["data_offsets"].as_array())
      data = std::clamp(offset.is_int() ? offset.as_int() : 0, data, kMostData);
  }
  const uint64_t length = header.size();
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  file += header;
  for (int64_t i = 0; i < data; ++i) file += static_cast<char>(i);
  return file;
}

/// Returns the bytes of all tensors.
size_t check_tensors(const StateDict& dict) {
  size_t total = 0;
  for (const StoredTensor& tensor : dict.tensors()) {
    BATON_CHECK(dict.find(tensor.name) == &tensor);
    // Whoever uses a tensor multiplies its extents, in any order.
    int64_t elements = 1;
    for (const int64_t extent : tensor.shape)
      BATON_CHECK(extent >= 0 && !__builtin_mul_overflow(elements, std::max<int64_t>(extent, 1), &elements));
    if (std::ranges::count(tensor.shape, 0) > 0) elements = 0;
    BATON_CHECK(!tensor.dtype || tensor.bytes == elements * static_cast<int64_t>(size_of(*tensor.dtype)));
    std::vector<std::byte> data(tensor.bytes);
    dict.read(tensor, 0, data);
    total += data.size();
  }
  return total;
}

bool run_file(std::string_view bytes) {
  static const test::ScratchFolder folder;
  folder.write(kSafetensorsFile, bytes);
  std::unique_ptr<StateDict> dict;
  if (!takes([&] { dict = open_safetensors(folder.path()); })) return false;
  uint64_t header = 0;
  std::memcpy(&header, bytes.data(), sizeof header);
  BATON_CHECK(sizeof header + header + check_tensors(*dict) == bytes.size());
  return true;
}

bool run_index(std::string_view index) {
  static const test::ScratchFolder folder;
  static const std::string shard = file_of(kShard, Json::parse(kShard));
  static const fs::path inside[] = {folder.write("model/1", shard), folder.write("model/sub/2", shard)};
  [[maybe_unused]] static const fs::path outside = folder.write("1", shard);
  const fs::path model = folder.write(std::string("model/") + kSafetensorsIndexFile, index).parent_path();
  std::unique_ptr<StateDict> dict;
  if (!takes([&] { dict = open_safetensors(model); })) return false;
  check_tensors(*dict);
  for (const StoredTensor& tensor : dict->tensors())
    BATON_CHECK(tensor.origin == inside[0] || tensor.origin == inside[1]);
  return true;
}

bool run(std::string_view input) {
  if (input.find("weight_map") != std::string_view::npos) return run_index(input);
  Json header;
  const bool is_header = takes([&] { header = Json::parse(input); }) && header.is_object();
  return is_header ? run_file(file_of(input, header)) : run_file(input);
}

std::vector<std::string> seeds() {
  return {std::string(kShard),
          file_of(kShard, Json::parse(kShard)),
          R"({"__metadata__":{"format":"pt"},"step":{"dtype":"I64","shape":[],"data_offsets":[0,8]},
              "empty":{"dtype":"F32","shape":[0,5,7],"data_offsets":[8,8]}}  )",
          R"({"metadata":{"total_size":NaN},"weight_map":{"a":"1","b":"sub/2"}})",
          R"({"weight_map":{"a":"1","b":"1"}})",
          R"({"weight_map":{"a":"sub/../../1"}})",
          read_text_file(test::fixture("models/qwen2") / kSafetensorsIndexFile)};
}

}  // namespace

const Target kSafetensors{run, seeds};

}  // namespace baton::fuzz

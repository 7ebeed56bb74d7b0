#include "worker/loader/quantized/decode.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "common/errors.h"
#include "common/hash.h"
#include "kernels/noise.h"
#include "worker/loader/quantized/method.h"

namespace baton {
namespace {

// Scales that were measured for activations or the KV cache. Where baton rounds those, it scales each token.
constexpr std::string_view kUnneeded[] = {
    "input_scale", "input_zero_point", "activation_scale", "output_scale", "output_zero_point",
    "q_scale",     "k_scale",          "v_scale",          "kv_scale",     "prob_scale"};

std::string method_name(const Json& config) {
  const std::initializer_list<std::string_view> methods = {"awq", "compressed-tensors", "fp8", "gptq"};
  if (config["quant_method"].is_null())  // as in FastDeploy's own formats
    reject("{} has no quant_method; baton supports {}", config.dump(), fmt::join(methods, ", "));
  return read_choice(config["quant_method"], "quant_method", methods);
}

std::unique_ptr<QuantizationMethod> open_method(const Json& config) {
  try {
    const std::string name = method_name(config);
    return (name == "awq"    ? make_awq
            : name == "fp8"  ? make_fp8
            : name == "gptq" ? make_gptq
                             : make_compressed_tensors)(config);
  } catch (const InputError& error) {
    reject("quantization_config: {}", error.what());
  }
}

std::pair<std::string, std::string_view> split_name(std::string_view name) {
  const size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) return {std::string(name), {}};
  return {std::string(name.substr(0, dot)), name.substr(dot + 1)};
}

class DecodedState final : public StateDict {
 public:
  explicit DecodedState(std::unique_ptr<StateDict> state) : state_(std::move(state)), stored_(*state_) {}

  const StoredTensors& stored() const { return stored_; }

  /// `codes` is the stored tensor that messages name.
  void add(const std::string& name, const StoredTensor& codes, QuantizedLayer layer) {
    const int64_t inputs = layer.coding.inputs, bytes = layer.outputs * layer.coding.row_bytes();
    const auto coding = std::make_shared<const RowCoding>(std::move(layer.coding));
    add({{name, codes.origin, codes.type_name, std::nullopt, {layer.outputs, inputs}, bytes, coding},
         &codes,
         std::move(layer.read)});
  }

  /// Passes on all tensors but `taken`.
  void finish(const std::set<const StoredTensor*>& taken) {
    for (const StoredTensor& tensor : state_->tensors()) {
      if (!taken.contains(&tensor)) add({tensor, &tensor, {}});
    }
    for (const auto& [name, entry] : entries_) tensors_.push_back(entry.tensor);
  }

  std::string origin() const override { return state_->origin(); }
  std::span<const StoredTensor> tensors() const override { return tensors_; }

  void read(const StoredTensor& tensor, int64_t offset, std::span<std::byte> out) const override {
    const Entry& entry = entries_.at(tensor.name);
    if (!entry.read) return state_->read(*entry.source, offset, out);
    const int64_t row_bytes = tensor.coding->row_bytes(), end = offset + std::ssize(out);
    BATON_CHECK(offset >= 0 && end <= tensor.bytes);
    if (out.empty()) return;
    const Range rows{static_cast<int>(offset / row_bytes), static_cast<int>(ceil_div(end, row_bytes))};
    std::vector<std::byte> whole(rows.size() * row_bytes);
    entry.read(*tensor.coding, rows, whole.data());
    std::memcpy(out.data(), &whole[offset % row_bytes], out.size());
  }

  NameAndShape as_stored(NameAndShape tensor) const override {
    const auto found = entries_.find(tensor.name);
    if (found == entries_.end()) {
      tensor.name = missing_name(tensor.name);
    } else if (const std::string& codes = found->second.source->name; codes != tensor.name) {
      tensor.name = tensor.shape.empty() ? codes : codes + ", once unpacked,";
    }
    return tensor;
  }

 private:
  // A layer that has scales but no weights lacks its codes, which are named as the other layers' are.
  std::string missing_name(const std::string& name) const {
    const auto [layer, suffix] = split_name(name);
    const auto coded =
        std::ranges::find_if(entries_, [](const auto& entry) { return entry.second.read != nullptr; });
    if (suffix != "weight" || coded == entries_.end() ||
        !(entries_.contains(layer + ".scales") || entries_.contains(layer + ".weight_scale")))
      return name;
    return fmt::format("{}.{}", layer, split_name(coded->second.source->name).second);
  }

  struct Entry {
    StoredTensor tensor;
    const StoredTensor* source;
    decltype(QuantizedLayer::read) read;
  };

  void add(const Entry& entry) {
    const auto [place, added] = entries_.emplace(entry.tensor.name, entry);
    if (!added) {
      reject("{} has both {} and {}; expected one of them", origin(), place->second.source->name,
             entry.source->name);
    }
  }

  std::unique_ptr<StateDict> state_;
  StoredTensors stored_;
  std::map<std::string, Entry> entries_;
  std::vector<StoredTensor> tensors_;
};

// Levels are spread evenly, and scaled so that a product keeps its input's size.
void write_random_row(const RowCoding& coding, uint64_t key, const CodedRow& row) {
  const bool floats = coding.format == WeightFormat::kGroupFp8;
  const float deviation = floats ? 0.48F : coding.middle() / std::sqrt(3.0F);
  std::fill_n(row.scales, coding.groups, 1 / (deviation * std::sqrt(static_cast<float>(coding.inputs))));
  std::fill_n(row.zeros, coding.groups, coding.middle());
  const uint64_t mask = 0x0101010101010101U * (floats ? 0xBF : 2 * coding.middle() - 1);
  for (int first = 0; first < coding.inputs; first += 8) {
    const uint64_t codes = counter_hash(key, first) & mask;
    std::memcpy(row.codes + first, &codes, std::min(8, coding.inputs - first));
  }
}

}  // namespace

void check_quantization_config(const Json& config) {
  if (!config.is_null()) open_method(config);
}

std::string quantization_in_use(const Json& config, const std::string& flag) {
  const bool made_at_load = flag == "none" || flag == "wint8" || flag == "wint4";
  std::string own = config.is_null() ? "" : method_name(config);
  if (made_at_load) return own.empty() ? flag : own;
  if (own.empty()) {
    reject(
        "--quantization {} is for checkpoints that come so, and this one has no quantization_config; "
        "wint8 and wint4 are made from any",
        flag);
  }
  if (own != flag) reject("--quantization is {}, but the checkpoint's quant_method is {}", flag, own);
  return own;
}

std::unique_ptr<StateDict> decode_quantized(std::unique_ptr<StateDict> stored, const Json& config) {
  if (config.is_null()) {
    for (const StoredTensor& tensor : stored->tensors()) {
      const std::string_view suffix = split_name(tensor.name).second;
      if (suffix == "qweight" || suffix == "weight_packed" || suffix == "quant_weight")
        reject("{}: {} is quantised, but config.json has no quantization_config", tensor.origin, tensor.name);
    }
    return stored;
  }
  const std::unique_ptr<QuantizationMethod> method = open_method(config);
  auto decoded = std::make_unique<DecodedState>(std::move(stored));
  std::set<const StoredTensor*> taken;
  for (const StoredTensor& tensor : decoded->stored().state.tensors()) {
    const auto [layer, suffix] = split_name(tensor.name);
    if (std::ranges::count(kUnneeded, suffix) > 0) taken.insert(&tensor);
    if (!method->holds_codes(tensor, suffix)) continue;
    LayerTensors tensors(decoded->stored(), layer, taken);
    decoded->add(layer + ".weight", tensor, method->decode(tensors));
  }
  decoded->finish(taken);
  return decoded;
}

std::unique_ptr<StateDict> with_random_codes(std::unique_ptr<StateDict> floats, const Json& config,
                                             const std::vector<std::string>& names) {
  if (config.is_null()) return floats;
  const std::unique_ptr<QuantizationMethod> method = open_method(config);
  auto decoded = std::make_unique<DecodedState>(std::move(floats));
  std::set<const StoredTensor*> taken;
  for (const std::string& name : names) {
    const StoredTensor& tensor = *decoded->stored().state.find(name);
    RowCoding coding = method->typical(tensor.shape[1]);
    if (!is_grouped(coding.format) || !taken.insert(&tensor).second) continue;
    uint64_t seed = 0;
    std::memcpy(&seed, Sha256().add(name).finish().data(), sizeof seed);
    const auto read = [seed](const RowCoding& coding, Range rows, std::byte* out) {
      for (int row = rows.begin; row < rows.end; ++row)
        write_random_row(coding, counter_hash(seed, row), coding.row(out, row - rows.begin));
    };
    decoded->add(name, tensor, {std::move(coding), static_cast<int>(tensor.shape[0]), read});
  }
  decoded->finish(taken);
  return decoded;
}

}  // namespace baton

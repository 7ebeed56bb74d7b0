#include "worker/loader/random_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>

#include "common/errors.h"
#include "common/hash.h"
#include "common/json.h"
#include "kernels/noise.h"
#include "kernels/workbench.h"
#include "worker/loader/quantized/decode.h"

namespace baton {
namespace {

constexpr size_t kChoices = 1 << 16, kDrawsPerWord = 4;

uint64_t random_word(uint64_t seed, uint64_t index) { return counter_hash(seed - kCounterStep, index); }

struct Normal {
  float mean = 0, deviation = 1;

  auto operator<=>(const Normal&) const = default;
};

Normal distribution_of(const StoredTensor& tensor) {
  if (tensor.shape.size() == 2) return {0, 1 / std::sqrt(static_cast<float>(tensor.shape[1]))};
  // It is added to probabilities, so a larger one would send every token to the same experts.
  if (tensor.name.ends_with("correction_bias")) return {0, 1e-4F};
  return tensor.name.ends_with("bias") ? Normal{0, 0.1F} : Normal{1, 0.1F};  // or a norm's weights
}

/// kChoices values of `dtype`, in pairs about the mean. Each is a sum of 48 uniform integers, which is close
/// to normal and, unlike a library's logarithm, the same on every host.
std::vector<std::byte> make_choices(Normal normal, DType dtype) {
  constexpr int kWords = 12, kTerms = kWords * kDrawsPerWord;
  static const std::vector<float> standard = [] {
    std::vector<float> values;
    for (uint64_t pair = 0; pair < kChoices / 2; ++pair) {
      int sum = -kTerms * 0xFFFF / 2;
      for (int term = 0; term < kTerms; ++term)
        sum += static_cast<uint16_t>(random_word(0, pair * kWords + term / 4) >> term % 4 * 16);
      const float value = static_cast<float>(sum) / (2 * kChoices);  // the deviation of such a sum
      values.insert(values.end(), {value, -value});
    }
    return values;
  }();
  std::vector<float> values = standard;
  for (float& value : values) value = normal.mean + normal.deviation * value;
  return encode_values(values, dtype);
}

/// One tensor's data. Each element is one of the choices, so four of them cost one hash.
class RandomElements {
 public:
  RandomElements(std::string_view name, std::span<const std::byte> choices) : choices_(choices) {
    std::memcpy(&seed_, Sha256().add(name).finish().data(), sizeof seed_);
  }

  void read(size_t offset, std::span<std::byte> out) const {
    choices_.size() == 2 * kChoices ? read<2>(offset, out) : read<4>(offset, out);
  }

 private:
  template <size_t kSize>
  void read(size_t offset, std::span<std::byte> out) const {
    constexpr size_t kGroup = kSize * kDrawsPerWord;
    const auto fill = [seed = seed_, choices = choices_.data()](size_t at, std::byte* group) {
      const uint64_t bits = random_word(seed, at / kGroup);
#pragma GCC unroll 4
      for (size_t i = 0; i < kDrawsPerWord; ++i)
        std::memcpy(group + i * kSize, choices + (bits >> 16 * i) % kChoices * kSize, kSize);
    };
    const auto fill_part = [&](size_t at, std::span<std::byte> part) {
      std::array<std::byte, kGroup> group{};
      fill(at, group.data());
      std::copy_n(group.begin() + at % kGroup, part.size(), part.begin());
    };
    const size_t head = std::min(out.size(), -offset % kGroup), tail = (out.size() - head) % kGroup;
    fill_part(offset, out.first(head));
    for (size_t at = head; at < out.size() - tail; at += kGroup) fill(offset + at, &out[at]);
    fill_part(offset + out.size() - tail, out.last(tail));
  }

  std::span<const std::byte> choices_;
  uint64_t seed_ = 0;
};

class RandomWeights final : public StateDict {
 public:
  RandomWeights(const Parameters& parameters, DType dtype) {
    std::map<std::string, std::vector<int64_t>> shapes;
    for (const Parameter& parameter : parameters.all())
      shapes[parameter.source.name] = parameter.stored_shape();
    for (const auto& [name, shape] : shapes) {
      int64_t bytes = size_of(dtype);
      for (const int64_t extent : shape) bytes *= extent;
      tensors_.push_back({name, origin(), std::string(name_of(dtype)), dtype, shape, bytes});
      const Normal normal = distribution_of(tensors_.back());
      if (!choices_.contains(normal)) choices_[normal] = make_choices(normal, dtype);
      elements_.emplace_back(name, choices_[normal]);
    }
  }

  std::string origin() const override { return "--load-format dummy"; }
  std::span<const StoredTensor> tensors() const override { return tensors_; }
  void read(const StoredTensor& tensor, int64_t offset, std::span<std::byte> out) const override {
    elements_[&tensor - tensors_.data()].read(offset, out);
  }

 private:
  std::vector<StoredTensor> tensors_;
  std::map<Normal, std::vector<std::byte>> choices_;
  std::vector<RandomElements> elements_;
};

}  // namespace

DType read_declared_type(const std::filesystem::path& file, DType otherwise) {
  const Json config = Json::parse_file(file);
  const char* key = config["dtype"].is_null() ? "torch_dtype" : "dtype";
  if (config[key].is_null()) return otherwise;
  const std::string field = fmt::format("{}: {}", file.string(), key);
  const std::string& name = config[key].as_string(field);
  if (const std::optional<DType> dtype = float_type_named(name)) return *dtype;
  reject("{} is '{}'; expected bfloat16, float16 or float32, or else give --dtype", field, name);
}

std::unique_ptr<StateDict> make_random_weights(const Parameters& parameters, DType dtype,
                                               const Json& quantization) {
  std::vector<std::string> coded;
  for (const Parameter& parameter : parameters.all()) {
    const bool product = parameter.use == MatrixUse::kProduct || parameter.use == MatrixUse::kTolerant;
    if (parameter.matrix != nullptr && product && !parameter.source.name.starts_with("lm_head."))
      coded.push_back(parameter.source.name);
  }
  return with_random_codes(std::make_unique<RandomWeights>(parameters, dtype), quantization, coded);
}

}  // namespace baton

#include "baton/host_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace baton {
namespace {

struct TypeFacts {
  const char* name;
  size_t bytes;
};

const TypeFacts& facts_of(DataType type) {
  static constexpr std::array<TypeFacts, 11> kFacts{{{"bool", 1},
                                                     {"int8", 1},
                                                     {"uint8", 1},
                                                     {"int16", 2},
                                                     {"int32", 4},
                                                     {"int64", 8},
                                                     {"uint64", 8},
                                                     {"float16", 2},
                                                     {"bfloat16", 2},
                                                     {"float32", 4},
                                                     {"float64", 8}}};
  const auto index = static_cast<size_t>(type);
  if (index >= kFacts.size())
    throw std::invalid_argument(fmt::format("{} is no DataType", static_cast<int>(type)));
  return kFacts[index];
}

size_t bytes_of(DataType type, const HostTensor::Shape& shape) {
  auto bytes = static_cast<int64_t>(size_of(type));
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      throw std::invalid_argument(fmt::format("no tensor can have the shape [{}]", fmt::join(shape, ", ")));
  }
  return bytes;
}

}  // namespace

const char* name_of(DataType type) { return facts_of(type).name; }

size_t size_of(DataType type) { return facts_of(type).bytes; }

HostTensor::HostTensor() : HostTensor(DataType::kFloat32, {0}) {}

HostTensor::HostTensor(DataType type, Shape shape)
    : type_(type), shape_(std::move(shape)), data_(new std::byte[bytes_of(type_, shape_)]()) {}

HostTensor::HostTensor(DataType type, Shape shape, std::span<const std::byte> bytes)
    : type_(type), shape_(std::move(shape)) {
  if (const size_t needed = bytes_of(type_, shape_); needed != bytes.size()) {
    throw std::invalid_argument(fmt::format("{} [{}] takes {} bytes, and {} were given", name_of(type_),
                                            fmt::join(shape_, ", "), needed, bytes.size()));
  }
  data_.reset(new std::byte[bytes.size()]);
  std::ranges::copy(bytes, data_.get());
}

size_t HostTensor::size() const { return data_ ? bytes_of(type_, shape_) / size_of(type_) : 0; }

void* HostTensor::data_as(DataType type) const {
  if (type != type_)
    throw std::invalid_argument(fmt::format("the tensor holds {}, not {}", name_of(type_), name_of(type)));
  return data_.get();
}

}  // namespace baton

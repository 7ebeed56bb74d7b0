// Arrays in host memory, which requests and responses are made of.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "baton/start_options.h"

namespace baton {

enum class DataType {
  kBool,
  kInt8,
  kUInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64
};

/// As numpy spells it: "int32".
BATON_API const char* name_of(DataType type);
/// The bytes of one element.
BATON_API size_t size_of(DataType type);

template <class T>
constexpr DataType data_type_of() {
  if constexpr (std::is_same_v<T, bool>)
    return DataType::kBool;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DataType::kInt32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return DataType::kInt64;
  else if constexpr (std::is_same_v<T, uint64_t>)
    return DataType::kUInt64;
  else if constexpr (std::is_same_v<T, float>)
    return DataType::kFloat32;
  else
    static_assert(sizeof(T) == 0, "expected bool, int32_t, int64_t, uint64_t or float");
}

/// Dense, in row-major order. Copies share the elements, which live as long as any copy does.
class BATON_API HostTensor {
 public:
  using Shape = std::vector<int64_t>;

  /// float32 [0].
  HostTensor();
  /// All zeros.
  HostTensor(DataType type, Shape shape);
  /// A copy of `bytes`, which must be as many as the shape takes.
  HostTensor(DataType type, Shape shape, std::span<const std::byte> bytes);

  /// A copy of `values`: HostTensor::of<int32_t>({1, 3}, {5, 6, 7}).
  template <class T>
  static HostTensor of(Shape shape, const std::vector<T>& values) {
    return {data_type_of<T>(), std::move(shape), std::as_bytes(std::span(values))};
  }
  /// The shape is [1].
  template <class T>
  static HostTensor scalar(T value) {
    return {data_type_of<T>(), {1}, std::as_bytes(std::span(&value, 1))};
  }

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  /// The count of elements.
  size_t size() const;
  std::span<std::byte> bytes() const { return {data_.get(), size() * size_of(type_)}; }
  /// Throws unless T is the tensor's type.
  template <class T>
  std::span<T> values() const {
    return {static_cast<T*>(data_as(data_type_of<std::remove_const_t<T>>())), size()};
  }

 private:
  void* data_as(DataType type) const;

  DataType type_;
  Shape shape_;
  std::shared_ptr<std::byte[]> data_;
};

/// Edits the logits of a request's next token in place, before penalties and sampling. `logits` is float32
/// [1, beams, vocabulary], and `tokens` has each beam's prompt and output so far. If it throws, that request
/// ends with an error.
using LogitsPostProcessor = std::function<void(uint64_t request_id, HostTensor& logits,
                                               const std::vector<std::vector<int32_t>>& tokens)>;

}  // namespace baton

// Named tensors that a model's parameters are filled from.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/dtype.h"

namespace baton {

/// The floating-point type that name_of calls `name`, if there is one.
inline std::optional<DType> float_type_named(std::string_view name) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    if (name == name_of(dtype)) return dtype;
  }
  return std::nullopt;
}

struct RowCoding;

struct StoredTensor {
  std::string name;
  std::string origin;          // where it lies, for messages: a file's path
  std::string type_name;       // as the file spells it: "BF16", "I64"
  std::optional<DType> dtype;  // unset for a type that baton does not compute in
  std::vector<int64_t> shape;
  int64_t bytes = 0;
  /// Set for a quantised matrix (quantized/row_coding.h). It has no dtype, its shape is [outputs, inputs] in
  /// every layout, and each row is bytes / outputs long and whole in itself: a view may move or drop rows.
  std::shared_ptr<const RowCoding> coding{};
};

struct NameAndShape {
  std::string name;
  std::vector<int64_t> shape;
};

class StateDict {
 public:
  virtual ~StateDict() = default;

  /// Where the tensors come from, for messages.
  virtual std::string origin() const = 0;
  /// Sorted by name.
  virtual std::span<const StoredTensor> tensors() const = 0;
  /// An element of tensors(), or nullptr.
  const StoredTensor* find(const std::string& name) const {
    const std::span<const StoredTensor> all = tensors();
    const auto found = std::ranges::lower_bound(all, name, {}, &StoredTensor::name);
    return found != all.end() && found->name == name ? &*found : nullptr;
  }

  /// Copies `out.size()` bytes of the row-major data of an element of tensors(), from byte `offset` on, and
  /// reads nothing else. Any number of threads may call it at once. Throws InputError naming the file.
  virtual void read(const StoredTensor& tensor, int64_t offset, std::span<std::byte> out) const = 0;

  /// For messages: the name and the shape that such a tensor has, or would have, in the files behind a view.
  virtual NameAndShape as_stored(NameAndShape tensor) const { return tensor; }
};

}  // namespace baton

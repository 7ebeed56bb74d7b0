// Checked access to the tensors that stand in for one linear layer's `.weight`.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "worker/loader/quantized/row_coding.h"
#include "worker/loader/state_dict.h"
#include "worker/loader/transposed_reader.h"

namespace baton {

inline constexpr int kMostExtent = 1 << 24;  // of a matrix

using Shape = std::vector<int64_t>;
using TypeNames = std::initializer_list<std::string_view>;
inline const TypeNames kScaleTypes = {"F32", "BF16", "F16", "F8_E8M0"};

/// The outputs and the inputs that share a scale; 0 for all of them.
struct Block {
  int outputs = 0, inputs = 0;
};

/// A checkpoint's tensors as they are stored. Any number of threads may read at once.
struct StoredTensors {
  explicit StoredTensors(const StateDict& state) : state(state), codes(state), scales(state), zeros(state) {}

  /// Elements [first, first + count) of a tensor of T.
  template <class T>
  std::vector<T> read(const StoredTensor& tensor, int64_t first, int64_t count) const {
    std::vector<T> values(count);
    state.read(tensor, first * sizeof(T), std::as_writable_bytes(std::span(values)));
    return values;
  }
  /// The same, of one of kScaleTypes.
  std::vector<float> read_scales(const StoredTensor& tensor, int64_t first, int64_t count) const;

  /// Gives `rows` their scales from a grid of [blocks of outputs, groups], and the zero of a symmetric range.
  void spread_scales(const StoredTensor& grid, int block_outputs, const RowCoding& coding, Range rows,
                     std::byte* out) const;
  /// Gives them their scales from a matrix of [groups, outputs].
  void transpose_scales(const StoredTensor& matrix, const RowCoding& coding, Range rows,
                        std::byte* out) const;
  /// Gives them their codes from a matrix of [outputs, inputs], in bytes or packed in words, lowest bits
  /// first.
  void copy_codes(const StoredTensor& matrix, const RowCoding& coding, Range rows, std::byte* out) const;

  const StateDict& state;
  TransposedReader codes, scales, zeros;  // each remembers one tensor
};

/// Splits bytes into `count` codes, the lowest bits first.
void unpack_codes(const void* packed, WeightFormat format, int count, uint8_t* codes);
constexpr int codes_in_word(WeightFormat format) { return format == WeightFormat::kGroupInt4 ? 8 : 4; }
constexpr uint8_t code_in(uint32_t word, WeightFormat format, int place) {
  return format == WeightFormat::kGroupInt4 ? word >> 4 * place & 15 : word >> 8 * place & 255;
}

/// The shape of the scales for a matrix in such blocks.
Shape grid_shape(Block block, int outputs, int inputs);
/// Whether a tensor has a grid's shape. One column, or one value, may also be stored with fewer dimensions.
bool fits_grid(const StoredTensor& tensor, const Shape& grid);

/// Each `take` throws InputError naming the tensor, and notes that it is accounted for.
class LayerTensors {
 public:
  LayerTensors(const StoredTensors& stored, std::string layer, std::set<const StoredTensor*>& taken)
      : stored_(stored), layer_(std::move(layer)), taken_(taken) {}

  const StoredTensors& stored() const { return stored_; }
  const StoredTensor* find(std::string_view suffix) const;

  const StoredTensor& take(std::string_view suffix, TypeNames types);
  /// Of two dimensions, each from 1 to kMostExtent.
  const StoredTensor& take_matrix(std::string_view suffix, TypeNames types);
  /// Of a shape that fits_grid.
  const StoredTensor& take(std::string_view suffix, TypeNames types, const Shape& shape);
  /// Sets coding.scatter from a tensor of each input's group, unless the groups are even.
  void take_scatter(std::string_view suffix, RowCoding& coding);
  /// Accounts for a tensor that need not be there, and is not read.
  void drop(std::string_view suffix);

 private:
  const StoredTensors& stored_;
  std::string layer_;
  std::set<const StoredTensor*>& taken_;
};

}  // namespace baton

#include "worker/loader/quantized/layer_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/errors.h"

namespace baton {
namespace {

int64_t element_bytes(const StoredTensor& scales) { return scales.dtype ? size_of(*scales.dtype) : 1; }

std::vector<float> widen_scales(const StoredTensor& tensor, std::span<const std::byte> raw) {
  std::vector<float> values(raw.size() / element_bytes(tensor));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = !tensor.dtype ? std::ldexp(1.0F, static_cast<int>(raw[i]) - 127)  // E8M0 is an exponent alone
                              : visit_float_type(*tensor.dtype, [&]<class T>(T) {
                                  return widen(reinterpret_cast<const T*>(raw.data())[i]);
                                });
    if (!std::isfinite(values[i]))
      reject("{}: {} holds {}; expected finite scales", tensor.origin, tensor.name, values[i]);
  }
  return values;
}

}  // namespace

std::vector<float> StoredTensors::read_scales(const StoredTensor& tensor, int64_t first,
                                              int64_t count) const {
  const int64_t size = element_bytes(tensor);
  return widen_scales(tensor, read<std::byte>(tensor, first * size, count * size));
}

void StoredTensors::spread_scales(const StoredTensor& grid, int block_outputs, const RowCoding& coding,
                                  Range rows, std::byte* out) const {
  const auto block_of = [&](int row) -> int64_t { return block_outputs == 0 ? 0 : row / block_outputs; };
  const int64_t first = block_of(rows.begin), blocks = block_of(rows.end - 1) + 1 - first;
  const std::vector<float> values = read_scales(grid, first * coding.groups, blocks * coding.groups);
  for (int row = rows.begin; row < rows.end; ++row) {
    const CodedRow to = coding.row(out, row - rows.begin);
    std::copy_n(&values[(block_of(row) - first) * coding.groups], coding.groups, to.scales);
    std::fill_n(to.zeros, coding.groups, coding.middle());
  }
}

void StoredTensors::transpose_scales(const StoredTensor& matrix, const RowCoding& coding, Range rows,
                                     std::byte* out) const {
  std::vector<std::byte> raw(element_bytes(matrix) * rows.size() * coding.groups);
  scales.read(matrix, rows, raw.data());
  const std::vector<float> values = widen_scales(matrix, raw);
  for (int64_t i = 0; i < rows.size(); ++i)
    std::copy_n(&values[i * coding.groups], coding.groups, coding.row(out, i).scales);
}

void StoredTensors::copy_codes(const StoredTensor& matrix, const RowCoding& coding, Range rows,
                               std::byte* out) const {
  const int64_t row_bytes = matrix.bytes / matrix.shape[0];
  std::vector<uint8_t> raw = read<uint8_t>(matrix, rows.begin * row_bytes, rows.size() * row_bytes);
  if (matrix.type_name == "I8") {
    for (uint8_t& code : raw) code ^= 0x80;
  } else if (coding.format == WeightFormat::kGroupFp8) {
    uint8_t largest = 0;
    for (const uint8_t code : raw) largest = std::max<uint8_t>(largest, code & 0x7F);
    if (largest == 0x7F) reject("{}: {} holds NaN", matrix.origin, matrix.name);
  }
  for (int64_t i = 0; i < rows.size(); ++i)
    unpack_codes(&raw[i * row_bytes], coding.format, coding.inputs, coding.row(out, i).codes);
}

void unpack_codes(const void* packed, WeightFormat format, int count, uint8_t* __restrict codes) {
  const auto* bytes = static_cast<const uint8_t*>(packed);
  if (format != WeightFormat::kGroupInt4) {
    std::memcpy(codes, bytes, count);
    return;
  }
  for (int64_t i = 0; i < count / 2; ++i) {
    codes[2 * i] = bytes[i] & 15;
    codes[2 * i + 1] = bytes[i] >> 4;
  }
  if (count % 2 != 0) codes[count - 1] = bytes[count / 2] & 15;
}

Shape grid_shape(Block block, int outputs, int inputs) {
  return {block.outputs == 0 ? 1 : ceil_div(outputs, block.outputs),
          block.inputs == 0 ? 1 : ceil_div(inputs, block.inputs)};
}

bool fits_grid(const StoredTensor& tensor, const Shape& grid) {
  Shape shape = tensor.shape;
  if (shape.size() < grid.size()) shape.resize(grid.size(), 1);
  return shape == grid;
}

const StoredTensor* LayerTensors::find(std::string_view suffix) const {
  return stored_.state.find(fmt::format("{}.{}", layer_, suffix));
}

const StoredTensor& LayerTensors::take(std::string_view suffix, TypeNames types) {
  const StoredTensor* tensor = find(suffix);
  if (tensor == nullptr) reject("{} has no tensor {}.{}", stored_.state.origin(), layer_, suffix);
  if (std::ranges::find(types, tensor->type_name) == types.end()) {
    reject("{}: {} has the type {}; expected {}", tensor->origin, tensor->name, tensor->type_name,
           fmt::join(types, " or "));
  }
  taken_.insert(tensor);
  return *tensor;
}

const StoredTensor& LayerTensors::take_matrix(std::string_view suffix, TypeNames types) {
  const StoredTensor& tensor = take(suffix, types);
  const auto fits = [](int64_t extent) { return extent >= 1 && extent <= kMostExtent; };
  if (tensor.shape.size() != 2 || !std::ranges::all_of(tensor.shape, fits))
    reject("{}: {} has the shape [{}]; expected a matrix", tensor.origin, tensor.name,
           fmt::join(tensor.shape, ", "));
  return tensor;
}

const StoredTensor& LayerTensors::take(std::string_view suffix, TypeNames types, const Shape& shape) {
  const StoredTensor& tensor = take(suffix, types);
  if (!fits_grid(tensor, shape)) {
    reject("{}: {} has the shape [{}], but the layer's codes and quantization_config imply [{}]",
           tensor.origin, tensor.name, fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
  }
  return tensor;
}

void LayerTensors::take_scatter(std::string_view suffix, RowCoding& coding) {
  const StoredTensor& tensor = take(suffix, {"I32"}, {coding.inputs});
  std::vector<int32_t> groups = stored_.read<int32_t>(tensor, 0, coding.inputs);
  if (std::ranges::count(groups, -1) == coding.inputs)
    return;  // as compressed-tensors leaves one that it never set
  bool even = true;
  for (int input = 0; input < coding.inputs; ++input) {
    if (groups[input] < 0 || groups[input] >= coding.groups) {
      reject("{}: {} holds {}; expected groups from 0 to {}", tensor.origin, tensor.name, groups[input],
             coding.groups - 1);
    }
    even = even && groups[input] == coding.group_of(input);
  }
  if (!even) coding.scatter = std::move(groups);
}

void LayerTensors::drop(std::string_view suffix) {
  if (const StoredTensor* tensor = find(suffix)) taken_.insert(tensor);
}

}  // namespace baton

#include "worker/parameters.h"

#include <algorithm>
#include <utility>

#include "common/errors.h"
#include "kernels/quantized.h"

namespace baton {
namespace {

constexpr size_t kAlignment = 256;

size_t room_for(const Device& device, const PackedMatrix& matrix) {
  return round_up(device.packed_bytes(matrix), kAlignment);
}

size_t room_for(const Tensor& vector) { return round_up(vector.cols * sizeof(float), kAlignment); }

// An error in a gated matrix costs the least, weight for weight. The others get a fifth bit, which leaves the
// whole about as large as 4 bits with a scale for every 32.
WeightFormat format_for(Quantization quantization, MatrixUse use, bool gated) {
  if (use == MatrixUse::kExact || use == MatrixUse::kFloat32) return WeightFormat::kExact;
  if (quantization == Quantization::kWint4)
    return gated || use == MatrixUse::kTolerant ? WeightFormat::kInt4 : WeightFormat::kInt5;
  return quantization == Quantization::kWint8 ? WeightFormat::kInt8 : WeightFormat::kExact;
}

}  // namespace

int Parameters::declare(const std::vector<Slice>& parts, Parameter place) {
  for (const Slice& part : parts) {
    place.source = part;
    all_.push_back(place);
    place.offset += part.rows.size();
  }
  return place.offset;
}

const PackedMatrix& Parameters::matrix(int inputs, const std::vector<Slice>& parts,
                                       const std::vector<Slice>& gate, MatrixUse use) {
  PackedMatrix& matrix =
      matrices_.emplace_back(PackedMatrix{.dtype = use == MatrixUse::kFloat32 ? DType::kFloat32 : dtype_,
                                          .inputs = inputs,
                                          .gated = !gate.empty(),
                                          .format = format_for(quantization_, use, !gate.empty())});
  if (matrix.format != WeightFormat::kExact && inputs > kMaxQuantizedInputs)
    reject("--quantization allows {} inputs to a matrix, and this model has {}", kMaxQuantizedInputs, inputs);
  declare(gate, {.matrix = &matrix, .gate = true, .use = use});
  matrix.outputs = declare(parts, {.matrix = &matrix, .use = use});
  return matrix;
}

void Parameters::make_alike(const PackedMatrix& first) {
  auto parameter = std::ranges::find(all_.rbegin(), all_.rend(), &first, &Parameter::matrix);
  while (parameter != all_.rend() && parameter->matrix == &first) ++parameter;
  for (auto alike = parameter.base(); alike != all_.end(); ++alike) alike->first_alike = &first;
}

const Tensor& Parameters::vector(const std::vector<Slice>& parts) {
  Tensor& vector = vectors_.emplace_back();
  const int size = declare(parts, {.vector = &vector});
  if (!parts.empty()) vector = {.device = &device_, .rows = 1, .cols = size, .stride = size};
  return vector;
}

void Parameters::set_format(const PackedMatrix& matrix, WeightFormat format, const Grouping& grouping) {
  BATON_CHECK(!buffer_);
  auto& own = const_cast<PackedMatrix&>(matrix);  // an element of matrices_
  own.format = format;
  own.grouping = grouping;
}

size_t Parameters::bytes() const {
  size_t total = 0;
  for (const PackedMatrix& matrix : matrices_) total += room_for(device_, matrix);
  for (const Tensor& vector : vectors_) total += room_for(vector);
  return total;
}

void Parameters::allocate() {
  if (buffer_) return;
  buffer_ = device_.allocate(bytes(), Commit::kNow);
  // Matrices lie in the order of their use, so prefetching past the end of one starts on the next.
  std::byte* next = buffer_.get();
  for (PackedMatrix& matrix : matrices_) matrix.data = std::exchange(next, next + room_for(device_, matrix));
  for (Tensor& vector : vectors_) vector.data = std::exchange(next, next + room_for(vector));
}

}  // namespace baton

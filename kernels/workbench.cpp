#include "kernels/workbench.h"

#include "kernels/noise.h"
#include "kernels/quantized.h"

namespace baton {

std::vector<float> seeded_values(uint64_t seed, size_t count, float scale) {
  std::vector<float> values(count);
  const uint64_t key = counter_hash(seed, 0);
  for (size_t i = 0; i < count; ++i) values[i] = scale * (2 * uniform_noise(key, i) - 1);
  return values;
}

std::vector<std::byte> encode_values(std::span<const float> values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  visit_float_type(dtype, [&]<class T>(T) {
    for (size_t i = 0; i < values.size(); ++i) reinterpret_cast<T*>(bytes.data())[i] = narrow<T>(values[i]);
  });
  return bytes;
}

std::vector<float> rounded(std::vector<float> values, DType dtype) {
  visit_float_type(dtype, [&]<class T>(T) {
    for (float& value : values) value = widen(narrow<T>(value));
  });
  return values;
}

float rounding_error(DType dtype) {
  return dtype == DType::kBFloat16 ? 0x1p-8F : dtype == DType::kFloat16 ? 0x1p-11F : 0x1p-24F;
}

std::byte* Workbench::allocate(size_t bytes) {
  // Zeroing a huge page for each small tensor would take longer than the start-up check itself.
  return buffers_.emplace_back(device_.allocate(bytes, bytes > 1 << 20 ? Commit::kNow : Commit::kOnUse))
      .get();
}

Tensor Workbench::zeros(DType dtype, int rows, int cols) {
  return {&device_, allocate(size_of(dtype) * rows * cols), dtype, rows, cols, cols};
}

Tensor Workbench::floats(DType dtype, int rows, std::span<const float> values) {
  const Tensor tensor = zeros(dtype, rows, values.size() / rows);
  device_.upload(encode_values(values, dtype).data(), tensor);
  return tensor;
}

Tensor Workbench::ints(int rows, std::span<const int32_t> values) {
  const Tensor tensor = zeros(DType::kInt32, rows, values.size() / rows);
  device_.upload(values.data(), tensor);
  return tensor;
}

PackedMatrix Workbench::matrix(DType dtype, int inputs, std::span<const float> values,
                               std::span<const float> gate) {
  PackedMatrix matrix{nullptr, dtype, static_cast<int>(values.size() / inputs), inputs, !gate.empty()};
  matrix.data = allocate(device_.packed_bytes(matrix));
  device_.pack({encode_values(values, dtype).data(), matrix.outputs, matrix});
  if (matrix.gated) device_.pack({encode_values(gate, dtype).data(), matrix.outputs, matrix, 0, true});
  return matrix;
}

PackedMatrix Workbench::quantized(PackedMatrix shape, std::span<const float> values,
                                  std::span<const float> gate, std::span<const double> energy) {
  shape.outputs = static_cast<int>(values.size() / shape.inputs);
  shape.gated = !gate.empty();
  shape.data = allocate(device_.packed_bytes(shape));
  const std::vector<float> balance = make_balance(shape, energy);
  device_.upload(balance.data(), balance_of(device_, shape));
  Quantizer quantize;
  device_.pack(quantize({encode_values(values, shape.dtype).data(), shape.outputs, shape}, balance));
  if (shape.gated)
    device_.pack(quantize({encode_values(gate, shape.dtype).data(), shape.outputs, shape, 0, true}, balance));
  return shape;
}

KvLayer Workbench::cache(KvLayer layer) {
  layer.head_bytes = device_.kv_head_bytes(layer);
  layer.data = allocate(layer.blocks * layer.block_bytes());
  return layer;
}

}  // namespace baton

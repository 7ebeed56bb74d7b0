// A matrix is row-major, with its gate after it. A head of a block is [token][key, then value];
// in int8, each of those begins with its scale.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/attention.h"
#include "kernels/gelu.h"
#include "kernels/grouped.h"
#include "kernels/layer_norm.h"
#include "kernels/quantized.h"
#include "kernels/reference/reference_device.h"
#include "kernels/rms_norm.h"
#include "kernels/rows.h"

namespace baton {
namespace {

double load(const std::byte* data, DType dtype, int64_t index) {
  return visit_float_type(dtype, [&]<class T>(T) { return widen(reinterpret_cast<const T*>(data)[index]); });
}

void store(std::byte* data, DType dtype, int64_t index, float value) {
  visit_float_type(dtype, [&]<class T>(T) { reinterpret_cast<T*>(data)[index] = narrow<T>(value); });
}

double dot(const float* x, const std::byte* data, DType dtype, int64_t first, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += x[i] * load(data, dtype, first + i);
  return sum;
}

// A matrix of codes is held as its balance or its order, and then the float32 weights that they stand for.
size_t prefix_bytes(const PackedMatrix& matrix) {
  if (is_grouped(matrix.format))
    return matrix.grouping.ordered ? matrix.grouping.columns * sizeof(int32_t) : 0;
  return matrix.format == WeightFormat::kExact ? 0 : padded_inputs(matrix) * sizeof(float);
}

PackedMatrix plain(PackedMatrix matrix) {
  if (matrix.format != WeightFormat::kExact) matrix.dtype = DType::kFloat32;
  if (matrix.data != nullptr) matrix.data += prefix_bytes(matrix);
  matrix.format = WeightFormat::kExact;
  return matrix;
}

void restore_grouped_row(const PackRows& op, int64_t row, float* weights) {
  const Grouping& grouping = op.matrix.grouping;
  const auto* codes = reinterpret_cast<const uint8_t*>(op.rows) + row * grouping.columns;
  std::fill_n(weights, op.matrix.inputs, 0);
  for (int column = 0; column < grouping.columns; ++column) {
    const int input = grouping.ordered ? reinterpret_cast<const int32_t*>(op.matrix.data)[column] : column;
    const int64_t group = row * group_count(grouping) + column / grouping.size;
    if (input >= 0 && input < op.matrix.inputs)
      weights[input] += grouped_level(op.matrix.format, codes[column], op.zeros[group]) * op.scales[group];
  }
}

void rms_norm(const float* x, const float* weight, int dim, float epsilon, float* out) {
  double squares = 0;
  for (int i = 0; i < dim; ++i) squares += double{x[i]} * x[i];
  for (int i = 0; i < dim; ++i) out[i] = double{weight[i]} * x[i] / std::sqrt(squares / dim + epsilon);
}

void rotate(float* head, const float* rotation, int half) {
  for (int i = 0; i < half; ++i) {
    const double a = head[i], b = head[i + half], cos = rotation[i], sin = rotation[i + half];
    head[i] = a * cos - b * sin;
    head[i + half] = b * cos + a * sin;
  }
}

void hadamard(float* head, int dim, double factor) {
  const std::vector<float> before(head, head + dim);
  const unsigned size = hadamard_size(dim);
  for (unsigned i = 0; i < before.size(); ++i) {
    double sum = 0;
    for (unsigned j = 0; j < size; ++j)
      sum += before[i - i % size + j] * (std::popcount(i & j) % 2 == 0 ? 1.0 : -1.0);
    head[i] = sum * factor;
  }
}

size_t stored_bytes(const KvLayer& cache) {
  return size_of(cache.dtype) * cache.head_dim + (cache.dtype == DType::kInt8 ? sizeof(float) : 0);
}

std::byte* key_and_value(const KvLayer& cache, int block, int offset, int head) {
  return cache.data + cache.offset(block, head) + 2 * stored_bytes(cache) * offset;
}

void store_head(const KvLayer& cache, const float* head, std::byte* to) {
  if (cache.dtype != DType::kInt8) {
    for (int d = 0; d < cache.head_dim; ++d) store(to, cache.dtype, d, head[d]);
    return;
  }
  float largest = 0;
  for (int d = 0; d < cache.head_dim; ++d) largest = std::max(largest, std::abs(head[d]));
  const bool finite = std::all_of(head, head + cache.head_dim, [](float x) { return std::isfinite(x); });
  const float scale = finite ? int8_scale(largest) : NAN;
  std::memcpy(to, &scale, sizeof scale);
  for (int d = 0; finite && d < cache.head_dim; ++d)
    reinterpret_cast<int8_t*>(to + sizeof scale)[d] = static_cast<int8_t>(std::nearbyint(head[d] / scale));
}

double stored_element(const KvLayer& cache, const std::byte* stored, int index) {
  if (cache.dtype != DType::kInt8) return load(stored, cache.dtype, index);
  float scale = 0;
  std::memcpy(&scale, stored, sizeof scale);
  return double{scale} * reinterpret_cast<const int8_t*>(stored + sizeof scale)[index];
}

void attend(const Attention& op, const int32_t* table, int position, int head, const float* query,
            float* out) {
  const KvLayer& cache = op.cache;
  std::vector<const std::byte*> values;
  std::vector<double> scores;
  for (int p = cache.window > 0 ? std::max(0, position + 1 - cache.window) : 0; p <= position; ++p) {
    const std::byte* key = key_and_value(cache, table[p / cache.block_size], p % cache.block_size, head);
    double product = 0;
    for (int d = 0; d < cache.head_dim; ++d) product += query[d] * stored_element(cache, key, d);
    scores.push_back(op.scale * product);
    values.push_back(key + stored_bytes(cache));
  }
  const double most = *std::ranges::max_element(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - most);
  for (int d = 0; d < cache.head_dim; ++d) {
    double sum = 0;
    for (size_t i = 0; i < values.size(); ++i) sum += scores[i] * stored_element(cache, values[i], d);
    out[d] = sum / total;
  }
}

}  // namespace

size_t ReferenceDevice::packed_bytes(const PackedMatrix& matrix) const {
  return prefix_bytes(matrix) +
         size_of(plain(matrix).dtype) * matrix.outputs * matrix.inputs * (matrix.gated ? 2 : 1);
}

size_t ReferenceDevice::kv_head_bytes(const KvLayer& layer) const {
  return 2 * stored_bytes(layer) * layer.block_size;
}

void ReferenceDevice::pack(const PackRows& op) {
  if (op.matrix.format != WeightFormat::kExact) {
    std::vector<float> row(padded_inputs(op.matrix));
    for (int i = 0; i < op.count; ++i) {
      if (is_grouped(op.matrix.format)) {
        restore_grouped_row(op, i, row.data());
      } else {
        restore_row(op.matrix.format,
                    {reinterpret_cast<const uint8_t*>(op.rows) + i * row.size(), row.size()}, op.scales[i],
                    reinterpret_cast<const float*>(op.matrix.data), row.data());
      }
      pack({reinterpret_cast<const std::byte*>(row.data()), 1, plain(op.matrix), op.first_output + i,
            op.gate});
    }
    return;
  }
  const size_t row_bytes = size_of(op.matrix.dtype) * op.matrix.inputs;
  const int first = op.first_output + (op.gate ? op.matrix.outputs : 0);
  std::copy_n(op.rows, op.count * row_bytes, op.matrix.data + first * row_bytes);
}

void ReferenceDevice::run(const Embed& op) {
  const PackedMatrix table = plain(op.table);
  for (int row = 0; row < op.out.rows; ++row) {
    const int64_t index = op.tokens.row<int32_t>(0)[row] - op.first_token;
    if (index < 0 || index >= table.outputs) continue;
    for (int i = 0; i < table.inputs; ++i) {
      op.out.row<float>(row)[i] = load(table.data, table.dtype, index * table.inputs + i);
    }
  }
}

void ReferenceDevice::run(const AddRmsNorm& op) {
  for (int row = 0; row < op.out.rows; ++row) {
    auto* residual = op.residual.row<float>(row);
    for (int i = 0; op.delta && i < op.out.cols; ++i) residual[i] += op.delta.row<float>(row)[i];
    rms_norm(residual, op.weight.row<float>(0), op.out.cols, op.epsilon, op.out.row<float>(row));
  }
}

void ReferenceDevice::run(const AddLayerNorm& op) {
  const int dim = op.out.cols;
  for (int row = 0; row < op.out.rows; ++row) {
    auto* residual = op.residual.row<float>(row);
    for (int i = 0; op.delta && i < dim; ++i) residual[i] += op.delta.row<float>(row)[i];
    const double mean = std::accumulate(residual, residual + dim, 0.0) / dim;
    double squares = 0;
    for (int i = 0; i < dim; ++i) squares += (residual[i] - mean) * (residual[i] - mean);
    for (int i = 0; i < dim; ++i) {
      const double normed = (residual[i] - mean) / std::sqrt(squares / dim + op.epsilon);
      op.out.row<float>(row)[i] = op.weight.row<float>(0)[i] * normed + op.bias.row<float>(0)[i];
    }
  }
}

void ReferenceDevice::run(const Gelu& op) {
  for (int row = 0; row < op.x.rows; ++row) {
    for (int i = 0; i < op.x.cols; ++i) {
      const double x = op.x.row<float>(row)[i];
      op.x.row<float>(row)[i] =
          x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    }
  }
}

void ReferenceDevice::run(const Matmul& op) {
  const PackedMatrix weights = plain(op.weights);
  for (int row = 0; row < op.x.rows; ++row) {
    for (int n = 0; n < weights.outputs; ++n) {
      const auto linear = [&](int64_t stored_row, const Tensor& bias) {
        return dot(op.x.row<float>(row), weights.data, weights.dtype, stored_row * weights.inputs,
                   weights.inputs) +
               (bias ? bias.row<float>(0)[n] : 0);
      };
      double value = linear(n, op.bias);
      if (weights.gated) {
        const double gate = linear(weights.outputs + n, op.gate_bias);
        value *= gate / (1 + std::exp(-gate));
      }
      op.out.row<float>(row)[n] = value;
    }
  }
}

void ReferenceDevice::run(const RopeAndStore& op) {
  const KvLayer& cache = op.cache;
  const int dim = cache.head_dim, query_heads = op.qkv.cols / dim - 2 * cache.heads;
  for (int row = 0; row < op.qkv.rows; ++row) {
    const auto head_at = [&](int64_t index) { return op.qkv.row<float>(row) + index * dim; };
    for (int h = 0; h < query_heads + cache.heads; ++h) {
      const Tensor& norm = h < query_heads ? op.query_norm : op.key_norm;
      if (norm) rms_norm(head_at(h), norm.row<float>(0), dim, op.epsilon, head_at(h));
      rotate(head_at(h), op.rotations.row<float>(row), dim / 2);
      if (cache.dtype == DType::kInt8)
        hadamard(head_at(h), dim, h < query_heads ? 1.0 / hadamard_size(dim) : 1);
    }
    const int slot = op.slots.row<int32_t>(0)[row];
    if (slot < 0) continue;
    for (int h = 0; h < cache.heads; ++h) {
      std::byte* stored = key_and_value(cache, slot / cache.block_size, slot % cache.block_size, h);
      store_head(cache, head_at(query_heads + h), stored);
      store_head(cache, head_at(query_heads + cache.heads + h), stored + stored_bytes(cache));
    }
  }
}

void ReferenceDevice::run(const Attention& op) {
  const int64_t dim = op.cache.head_dim;
  for (int s = 0; s < op.spans.rows; ++s) {
    AttentionSpan span;
    std::memcpy(&span, op.spans.row<int32_t>(s), sizeof span);
    for (int i = 0; i < span.rows; ++i) {
      for (int h = 0; h < op.queries.cols / dim; ++h) {
        attend(op, op.block_tables.row<int32_t>(0) + span.table_offset, span.first_position + i,
               (h + op.first_in_group) / op.group, op.queries.row<float>(span.first_row + i) + h * dim,
               op.out.row<float>(span.first_row + i) + h * dim);
      }
    }
  }
}

}  // namespace baton

#include "kernels/cpu/dense/dense_products.h"

#include "common/errors.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/row_pieces.h"

namespace baton::cpu {
namespace {

constexpr int kMatmulRows = 96;    // rows of x that stay in the cache while the panels pass
constexpr int kRoundedRows = 192;  // bounds the copy of x in bfloat16, which no memory plan counts

template <class T>
void pack_rows(const PackRows& op) {
  const PackedMatrix& matrix = op.matrix;
  for (int64_t i = 0; i < op.count; ++i) {
    const int output = op.first_output + i, lane = output % kLanes;
    const T* row = reinterpret_cast<const T*>(op.rows) + i * matrix.inputs;
    T* group = panel_at<T>(matrix, matrix.gated ? output / kLanes * 2 + !op.gate : output / kLanes);
    int input = 0;
    for (; input + 2 <= matrix.inputs; input += 2, group += kPairGroup) {
      const T first = row[input], second = row[input + 1];
      group[pair_index<T>(lane, 0)] = first;
      group[pair_index<T>(lane, 1)] = second;
    }
    if (input < matrix.inputs) group[pair_index<T>(lane, 0)] = row[input];
  }
}

}  // namespace

size_t DenseProducts::packed_bytes(const PackedMatrix& matrix) {
  return size_of(matrix.dtype) * panel_count(matrix) * panel_size(matrix.inputs);
}

void DenseProducts::pack(const PackRows& op) {
  visit_float_type(op.matrix.dtype, [&]<class T>(T) { pack_rows<T>(op); });
}

void DenseProducts::run(const Embed& op) {
  visit_float_type(op.table.dtype, [&]<class T>(T) {
    for_rows(pool_, op.out.rows, [&](int row) {
      const int index = op.tokens.row<int32_t>(0)[row] - op.first_token;
      if (index < 0 || index >= op.table.outputs) return;
      const T* panel = panel_at<T>(op.table, index / kLanes);
      auto* out = op.out.row<float>(row);
      for (int i = 0; i < op.table.inputs; ++i) out[i] = widen(panel[panel_index<T>(index % kLanes, i)]);
    });
  });
}

void DenseProducts::run(const Matmul& op) {
  BATON_CHECK(op.x.cols == op.weights.inputs && op.out.cols == op.weights.outputs);
  if (kernels_.round_row == nullptr || op.weights.dtype != DType::kBFloat16) return multiply(op);
  for (int first = 0; first < op.x.rows; first += kRoundedRows) {
    const Range rows{first, std::min(op.x.rows, first + kRoundedRows)};
    multiply({rounded(op.x.slice_rows(rows)), op.weights, op.bias, op.gate_bias, op.out.slice_rows(rows)});
  }
}

void DenseProducts::multiply(const Matmul& op) {
  const int panels = panel_count(op.weights), step = kernels_.panel_step(op.x.rows),
            groups = ceil_div(panels, step);
  const int tiles = ceil_div(op.x.rows, kTileRows), bands = ceil_div(op.x.rows, kMatmulRows);
  pool_.for_each(bands * groups, [&](int item, int) {
    const Range rows = even_share(tiles, bands, item / groups) * kTileRows;
    const int first = item % groups * step;
    kernels_.matmul(op, {rows.begin, std::min(rows.end, op.x.rows)}, {first, std::min(panels, first + step)});
  });
}

// x in bfloat16, each row padded with zeros to whole cache lines.
Tensor DenseProducts::rounded(const Tensor& x) {
  const int stride = round_up(x.cols, kPairGroup);
  rounded_.resize(std::max(rounded_.size(), static_cast<size_t>(x.rows) * stride));
  const Tensor result{
      x.device, reinterpret_cast<std::byte*>(rounded_.data()), DType::kBFloat16, x.rows, x.cols, stride};
  for_rows(pool_, x.rows, [&](int row) {
    auto* to = result.row<BFloat16>(row);
    kernels_.round_row(x.row<float>(row), x.cols, to);
    std::fill(to + x.cols, to + stride, BFloat16{});
  });
  return result;
}

}  // namespace baton::cpu
